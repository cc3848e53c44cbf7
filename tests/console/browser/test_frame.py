from datetime import timedelta

from selenium.webdriver import Keys

from marram.cloud.iam.console_passes import ConsolePass
from marram.cloud.record import now
from tests.support.console import MARKUP
from tests.support.iam import allow, new_user

REFRESHES = "return performance.getEntriesByName(location.href, 'resource').length"
BACKGROUND = "return getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] * 1"


def test_a_page_follows_its_records_without_being_loaded_again(browser, site):
    browser.sees("There is no cluster")
    browser.run("window.loadedOnce = true")
    site.create_cluster("demo")
    browser.sees("demo Active")
    assert browser.run("return window.loadedOnce")


def test_an_open_page_leaves_when_its_session_expires_and_a_key_leads_back(browser, site):
    user = new_user(site.iam, allow("eks:*"))
    browser.visit("/eu-west-1/clusters")
    site.change(ConsolePass, expires=now() - timedelta(seconds=1))
    browser.sees("Secret access key")
    browser.until(lambda: browser.run("return document.activeElement.name") == "key")
    browser.type(user["AccessKeyId"], Keys.TAB, user["SecretAccessKey"], Keys.ENTER)
    browser.sees(user["UserName"], "body")
    assert browser.driver.current_url.endswith("/eu-west-1/clusters")


def test_the_theme_follows_the_system_until_one_is_chosen(browser):
    assert browser.run(BACKGROUND) > 200
    browser.look(scheme="dark")
    assert browser.run(BACKGROUND) < 50
    browser.find("#theme").click()
    browser.visit("clusters")
    assert browser.run(BACKGROUND) > 200
    browser.run("localStorage.clear()")


def test_a_cluster_is_made_by_keyboard_and_a_refusal_keeps_what_was_typed(browser, site):
    site.active_cluster("taken")
    browser.visit("clusters")
    browser.type(Keys.TAB, Keys.ENTER, Keys.TAB, Keys.ENTER)
    browser.until(lambda: browser.run("return document.activeElement.name") == "name")
    browser.type("taken", Keys.TAB, Keys.DOWN, Keys.TAB, "1", Keys.TAB, Keys.TAB, " ")
    browser.type(Keys.ENTER)
    browser.sees("There is already a cluster taken.")
    browser.until(lambda: browser.run(REFRESHES) > 1)
    browser.type(Keys.END, "-not", Keys.ENTER)
    browser.sees("in all")
    browser.sees("aws-ebs-csi-driver Active")
    assert (site.cluster("taken-not")["version"], len(site.instances())) == ("1.33", 1)


def test_a_live_change_leaves_the_focus_and_what_is_being_typed(browser, site):
    site.active_cluster()
    site.active_group()
    browser.visit("clusters/demo/groups")
    browser.find("[name=desiredSize]").send_keys(Keys.END, Keys.BACKSPACE, "6")
    site.active_group("another", 0)
    browser.sees("another Active")
    browser.type(Keys.ENTER)
    browser.until(lambda: site.group()["scalingConfig"]["desiredSize"] == 6)
    assert site.group()["scalingConfig"]["maxSize"] == 6


def test_pages_fit_a_narrow_window_and_ask_no_other_site_and_markup_stays_text(browser, site):
    name = "long" * 25
    site.host.member_problem = MARKUP
    site.create_cluster(name, tags={"note": MARKUP})
    site.create_group(clusterName=name, tags={"marram:launch": "with-cluster"})
    browser.look(width=360)
    tabs = ("", "/groups", "/workloads", "/access", "/events", "/upgrade", "/delete")
    for path in ("clusters", *(f"clusters/{name}{tab}" for tab in tabs), "clusters/-/new"):
        browser.visit(path)
        browser.sees("Add-ons" if path.endswith("new") else MARKUP)
        assert not browser.overflows(), path
        assert browser.run("return document.querySelector('main img')") is None
        asked = browser.run("return performance.getEntriesByType('resource').map(e => e.name)")
        assert {url.startswith(browser.site) for url in asked} == {True}
