def test_a_page_follows_its_records_without_being_loaded_again(browser, site):
    browser.sees("There is no cluster")
    browser.run("window.loadedOnce = true")
    site.create_cluster("demo")
    browser.sees("demo Active")
    assert browser.run("return window.loadedOnce")
