import os

from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Seeded, so that a failure is the code's and not the day's.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis also draws the constants of whichever modules are loaded, which would make a test's
# examples depend on the tests that its worker ran before. It has no setting for that.
providers.is_local_module_file = lambda _: False
