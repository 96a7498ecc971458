"""The numbers that decide a verdict. `spec/accuracy.md` explains them."""

THRESHOLD = 8  # spreads that a result may be from the exact one; correct runtimes score below 1
SURE_RADII = 4  # of one primitive: less than those spreads, which make 8 / √3 radii
SURE_BIAS = 1.25  # times the error of a real order of adding; a confirmation allows about 1.5
POOLING = 4  # how far a spread is raised toward its row's; more would hide faults in small values
BOUND_SLACK = 4  # roundings by which a result may pass a bound of its range, unless that is zero

# A screening run's noise has a size from this to this plus a half. That has the RMS of uniform
# noise in [-1, 1] but is never near zero, so that one run already shows a node's allowance.
LEAST_NOISE = 0.3
LOST = 2.0**-52  # a term that is this much smaller than a float64 sum leaves no trace in it

SCREENING_RUNS = 3  # sampled runs, unless the first leaves no doubt
CONFIRMATION_RUNS = (24, 256)  # the fewest and the most; a cheaper computation gets more
TAIL_RUNS = 12  # at most, between the first of those and the second
QUICK_RUNS = 8  # in their place, for a quick judgement
WIDTH = 4  # how much wider the errors of a confirmation run are
ENOUGH_WIDE_RUNS = 4  # before they count toward a spread: one alone can be far off

SHORT_SUM = 8  # terms, whose order cannot matter beyond the statistical error
EXAMINED_TERMS = 2**19  # of one node, that are added up in real orders
GROUPS = (2, 4, 8, 16, 64, 256)  # the numbers of lanes, and the sizes of blocks, in those orders

PROBE = 1024  # elements of a result on which its conditioning and its bias are measured
LARGEST = 32  # more of them, picked for their size
FEW = 16  # elements, of which one run says little and one infinity says much
MARGIN = 16  # by how much one run of a graph may underrate a spread
GROSS = 1024  # times the largest value of any run

BIAS = 1 / 4  # in roundings of the storage type, where each element is rounded by itself
SHARED_BIAS = 3  # where one rounded factor may scale them all
ONE_SIDED = (12, 128)  # in those two cases, so many elements show that a result is truncated
DRAWS = 32  # two such sets from one distribution lie apart with a chance of 2 / C(64, 32), or 1e-18
KOLMOGOROV = 5.4  # two samples of n differ by this over √n with a chance of 1e-12

# Work is counted in elements made.
NODE_COST = 5_000
EFFORT = 20_000_000  # for a confirmation
COMPOUNDING = 4  # times as much, where a value may take several answers at once
COSTLY = 20_000_000  # a run of a second or more
TAIL = 1 / 32  # of a larger graph: the part that may be sampled again by itself
MANY_ROWS = 1_000_000  # from here on, it pays to judge a few rows by themselves
FEW_ROWS = 1 / 4  # of all
SMALL = 2_000_000  # up to here, the screening runs are kept for the next result
