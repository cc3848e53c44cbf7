from selenium.webdriver import Keys

from tests.support.console import MARKUP
from tests.support.estate import TIMED_OUT, deployment
from tests.support.iam import tags

LONG = f"{MARKUP}{'x' * 200}"


def tab_to(browser, words):
    name = "const on = document.activeElement; return on.ariaLabel ?? on.innerText"
    for _ in range(40):
        browser.type(Keys.TAB)
        if browser.run(name) == words:
            return
    raise AssertionError(f"The keyboard does not reach {words}.")


def test_the_keyboard_finds_an_instance_whose_console_then_follows_it(browser, estate):
    id = estate.instance("web", output=b"line\n" * 200)
    estate.instance("other")
    browser.visit("instances")
    tab_to(browser, "Tag value, or id")
    browser.type("web", Keys.ENTER)
    browser.until(lambda: "web" in browser.text() and "other" not in browser.text())
    tab_to(browser, "web")
    browser.type(Keys.ENTER)
    browser.sees("Console output")
    tab_to(browser, "The end of the console")
    estate.write(id, b"line\n" * 50 + b"the last word")
    browser.sees("the last word")
    end = """
        const bottom = (element) => element.getBoundingClientRect().bottom;
        return bottom(document.activeElement.lastChild) - bottom(document.activeElement)
    """
    assert abs(browser.run(end)) < 1
    browser.type(Keys.PAGE_UP)
    browser.until(lambda: browser.run(end) > 100)


def test_a_target_that_fails_moves_to_the_top_with_its_reason(browser, estate):
    estate.balancer("shop", {"10.0.0.8": "healthy", "10.0.0.9": "healthy"})
    browser.visit("load-balancers/shop")
    assert browser.text("#reasons") == ""
    estate.check("shop", {"10.0.0.9": "unhealthy"})
    browser.sees(TIMED_OUT, "#reasons")
    assert browser.text("tbody tr").startswith(f"10.0.0.9:8080 {TIMED_OUT}")


def test_no_page_spills_from_a_narrow_window_whatever_its_names(
    browser, estate, applications, site
):
    instance, volume = (
        estate.instance(LONG, problem=LONG, output=LONG.encode()),
        estate.volume(LONG),
    )
    site.ec2.create_tags(Resources=[site.vpc, *site.subnets], Tags=tags(Name=LONG))
    estate.balancer("shop", {"10.0.0.9": "unhealthy"})
    estate.repository(repository := "r" * 200, "t" * 128)
    estate.host("h" * 63, "lost")
    applications.put("web", resources=[deployment("web", "Degraded", LONG)])
    browser.look(360, 800, "dark")
    for path in [
        *("instances", f"instances/{instance}", "volumes", f"volumes/{volume}"),
        *("load-balancers", "load-balancers/shop", "repositories", f"repositories/{repository}"),
        *("hosts", "vpcs", f"vpcs/{site.vpc}"),
        *("clusters/demo/platform", "clusters/demo/platform/argocd/web"),
    ]:
        browser.visit(path)
        assert browser.text("#content") and not browser.overflows(), path
        assert browser.run("return document.querySelector('main img')") is None, path
