from tests.operators.breaks import node

ONE, TWO = [1.0], [1.0, 2.0]

BREAKS = {
    "BatchNormalization.C1": node("BatchNormalization", 1.0, ONE, ONE, ONE, ONE),
    "BatchNormalization.C2": node("BatchNormalization", [TWO], TWO, TWO, ONE, TWO, opset=9),
    "BatchNormalization.C3": node("BatchNormalization", ONE, ONE, ONE, ONE, ONE, outputs=3),
    "GroupNormalization.C1": node("GroupNormalization", ONE, ONE, ONE, num_groups=1),
    "GroupNormalization.C2": node("GroupNormalization", [TWO], ONE, ONE, num_groups=1),
    "GroupNormalization.C3": node("GroupNormalization", [TWO], TWO, TWO, num_groups=0),
    "GroupNormalization.C4": node(
        "GroupNormalization", [ONE], ONE, ONE, num_groups=1, stash_type=6
    ),
    "InstanceNormalization.C1": node("InstanceNormalization", ONE, ONE, ONE),
    "InstanceNormalization.C2": node("InstanceNormalization", [TWO], TWO, ONE),
    "LRN.C1": node("LRN", ONE, size=1),
    "LRN.C2": node("LRN", [ONE], size=0),
}
