"""Adapters for other libraries' environments. None of the libraries' own auto-resetting is used.

Each `from_NAME.py` whose NAME is in `loading.LIBRARIES` has a `make`, which `env=NAME/ID` calls.
Those in `loading.LIBRARY_CLASSES` also have an `adapt`, for an object that the user has made.
"""
