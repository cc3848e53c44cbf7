"""`marram addon`."""

from cyclopts import App

addon = App(name="addon")
