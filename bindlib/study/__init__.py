"""From a config to the runs, tables and figures that it asks for."""
