"""A stand-in for a trainer: it reads a configuration and prints a loss from a formula."""

import json
import math
import sys

config = json.load(sys.stdin)
loss = 1.7 + 400 / config["parameters"] ** 0.34 + 410 / config["tokens"] ** 0.28
loss *= 1 + 0.01 * math.log(config["learning_rate"] / 2e-3) ** 2
print(json.dumps({"loss": loss}))
