"""Train a byte-level Transformer on Python's standard library, on one CPU core. Needs torch."""

import json
import sys
import sysconfig
from pathlib import Path

import torch
from torch import nn

config = json.load(sys.stdin)
width, length, steps = config["d_model"], config["seq_len"], config["steps"]
torch.set_num_threads(1)
torch.manual_seed(0)

# About 10 MB, cut into windows and shuffled. Every run is validated on the same 2,048.
library = Path(sysconfig.get_path("stdlib"))
skipped = {"site-packages", "dist-packages", "test", "encodings"}
folders = [path for path in sorted(library.iterdir()) if path.name not in skipped]
files = sorted(library.glob("*.py")) + [f for path in folders for f in sorted(path.rglob("*.py"))]
text = torch.frombuffer(bytearray().join(map(Path.read_bytes, files)), dtype=torch.uint8)
windows = text.clamp(max=127).unfold(0, length + 1, length)
windows = windows[torch.randperm(len(windows))]
valid, train = windows[:2048], windows[2048:]

embed, place = nn.Embedding(128, width), nn.Embedding(length, width)
head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 128))
blocks = [  # 12 × width² parameters each.
    nn.TransformerEncoderLayer(
        width, config["num_heads"], 4 * width, 0.0, batch_first=True, norm_first=True, bias=False
    )
    for _ in range(config["num_layers"])
]
# Attention leans to recent bytes (ALiBi), which spares short runs a plateau at the bigram loss.
distance = torch.arange(length)[:, None] - torch.arange(length)
mask = torch.where(distance < 0, -torch.inf, -0.5 * distance)


def loss_of(batch: torch.Tensor) -> torch.Tensor:
    x = 0.2 * (embed(batch[:, :-1].long()) + place.weight)
    for block in blocks:
        x = block(x, mask)
    return nn.functional.cross_entropy(head(x).flatten(0, 1), batch[:, 1:].flatten().long())


weights = list(nn.ModuleList([embed, place, head, *blocks]).parameters())
optimizer = torch.optim.AdamW(weights, betas=(0.9, 0.95), weight_decay=0.01, fused=True)
for step in range(steps):
    schedule = min((step + 1) / (0.1 * steps), 1 - step / steps)
    optimizer.param_groups[0]["lr"] = config["learning_rate"] * schedule
    rows = (step * config["batch_size"] + torch.arange(config["batch_size"])) % len(train)
    optimizer.zero_grad()
    loss_of(train[rows]).backward()
    nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
    optimizer.step()

with torch.no_grad():
    losses = torch.stack([loss_of(batch) for batch in valid.split(64)])
print(json.dumps({"loss": losses.mean().item(), "epochs": config["tokens"] / length / len(train)}))
