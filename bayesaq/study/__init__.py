"""Study files: a whole analysis in TOML, run into a fit, tables, maps and a report."""
