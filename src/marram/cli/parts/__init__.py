"""The released names of what is now in `marram.assembly`."""

from marram.assembly import TAG as TAG
