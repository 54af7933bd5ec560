import os

from hypothesis import settings

# Tests share two cores, and nothing may ask a cloud's metadata service for credentials.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("quick")
