"""The operator definitions, one package for each domain."""
