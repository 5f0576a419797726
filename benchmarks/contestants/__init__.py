"""One file for each library.

A contestant takes a `Problem`, does what is not timed, and returns the call that is, which returns
`Fits`.
"""
