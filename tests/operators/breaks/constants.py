from tests.operators.breaks import node

BREAKS = {"Constant.C1": node("Constant", value_int=1, value_float=1.0)}
