"""Debian's Chromium, headless. It trusts an authority in the way that docs/console.md gives."""

import os
import shutil
import subprocess

from selenium import webdriver
from selenium.common.exceptions import NoSuchElementException, StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--hide-scrollbars",
)
PATIENCE_SECONDS = 60


class Browser:
    def __init__(self, home, ca_certificate):
        store = home / ".pki/nssdb"
        store.mkdir(parents=True)
        certutil = ["certutil", "-d", f"sql:{store}"]
        subprocess.run([*certutil, "-N", "--empty-password"], check=True)
        subprocess.run(
            [*certutil, "-A", "-n", "Marram", "-t", "C,,", "-i", ca_certificate], check=True
        )
        options = webdriver.ChromeOptions()
        options.binary_location = _program("chromium")
        for flag in FLAGS + (("--no-sandbox",) if os.geteuid() == 0 else ()):
            options.add_argument(flag)
        options.add_argument(f"--user-data-dir={home}/profile")
        self.downloads = home / "downloads"
        options.add_experimental_option(
            "prefs", {"download.default_directory": str(self.downloads)}
        )
        options.set_capability("goog:loggingPrefs", {"browser": "WARNING"})
        environment = {"HOME": str(home), "PATH": os.environ["PATH"]}
        service = webdriver.ChromeService(_program("chromedriver"), env=environment)
        self.driver = webdriver.Chrome(options, service)
        self.site = ""

    def enter(self, link):
        """Sign in by a one-time link, in a wide, light window."""
        self.site = link.partition("/link/")[0]
        self.look()
        self.driver.get(link)
        self.until(lambda: self.find("#live"))

    def visit(self, path):
        """A path with no slash before it is in the default region."""
        self.driver.get(self.site + (path if path.startswith("/") else f"/us-east-1/{path}"))

    def look(self, width=1280, height=800, scheme="light"):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", media)

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def press(self, label):
        """Click the link or the button that says this, once there is one."""
        path = f"//main//*[self::a or self::button][normalize-space()='{label}']"
        self.until(lambda: self.driver.find_element(By.XPATH, path).click() or True)

    def type(self, *keys):
        """Into whatever has the focus."""
        webdriver.ActionChains(self.driver).send_keys(*keys).perform()

    def text(self, selector="main"):
        """With one space between any two words."""
        script = "return document.querySelector(arguments[0])?.innerText ?? ''"
        return " ".join(self.run(script, selector).split())

    def sees(self, words, selector="main"):
        """Wait for them, without loading the page again."""
        self.until(lambda: words in self.text(selector))

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def overflows(self):
        """Whether the page as a whole scrolls sideways."""
        return self.run("return document.documentElement.scrollWidth > innerWidth")

    def complaints(self):
        """Scripts' errors and breaches of the content policy, since this was last asked."""
        entries = self.driver.get_log("browser")
        return [each["message"] for each in entries if each["source"] != "network"]

    def until(self, condition):
        passing = NoSuchElementException, StaleElementReferenceException
        try:
            return WebDriverWait(self.driver, PATIENCE_SECONDS, 0.05, passing).until(
                lambda _: condition()
            )
        except Exception as error:
            error.add_note(f"{self.driver.current_url} says: {self.text('body')}")
            raise

    def shoot(self, path):
        self.driver.save_screenshot(path)

    def close(self):
        self.driver.quit()


def _program(name):
    found = shutil.which(name)
    assert found, f"{name} is missing. Run `sudo scripts/bootstrap --tests`."
    return found
