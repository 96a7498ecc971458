"""What each operator means, and which programs are valid.

`operator.py` says what a definition holds, `domains/` has the definitions, `table.py` lists the
domains, and `verify.py` checks a program against them.
"""
