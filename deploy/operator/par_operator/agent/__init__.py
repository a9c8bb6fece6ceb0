"""The `Agent` resource: a package, served by PAR in one pod or several."""
