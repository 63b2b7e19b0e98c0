"""One module for each part of the library, with its list of `JOBS`."""
