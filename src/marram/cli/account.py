"""`marram account`."""

from cyclopts import App

account = App(name="account")
