import os

os.environ["TILEROLLER_CACHE"] = "off"  # the user's own is neither read nor filled
os.environ.pop("TILEROLLER_TUNED", None)  # so tuning results go where the cache does
