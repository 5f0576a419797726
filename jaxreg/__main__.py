"""`python -m jaxreg` is the command `jaxreg`."""

from jaxreg.cli.app import main

main()
