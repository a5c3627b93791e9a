import os

os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads this once, when it is first imported
