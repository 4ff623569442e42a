import os

os.environ["TILEROLLER_CACHE"] = "off"  # the user's own is neither read nor filled
