"""Of MAX's parts for language models, those that need no mesh and no paged cache."""
