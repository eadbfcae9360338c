import torch
from accelerate import Accelerator
from common import OUT, record, rows, training_loader

import batchline as bl
from batchline.integrations.accelerate import PreparedLoader, gather_rows


def fit(name=None):
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=3)
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    model, optimizer, loader = accelerator.prepare(model, optimizer, training_loader())
    accelerator.register_for_checkpointing(loader)
    if name:
        accelerator.load_state(OUT / name)

    steps, updates = [], []
    for epoch in range(loader.epoch, 4):
        loader.set_epoch(epoch)
        for batch in PreparedLoader(loader, accelerator):
            steps.append({key: batch[key].tolist() for key in ("id", "draw")})
            with accelerator.accumulate(model):
                accelerator.backward(((model(torch.ones(1)) - batch["id"]) ** 2).mean())
                optimizer.step()
                optimizer.zero_grad()
            updates.append(accelerator.sync_gradients)
            if accelerator.sync_gradients and not name:
                accelerator.save_state(OUT / f"step-{len(steps)}")
    accelerator.wait_for_everyone()
    return {"steps": steps, "weight": next(model.parameters()).item(), "updates": updates}


run = {"unbroken": fit(), "resumed": {name: fit(name) for name in ("step-11", "step-12")}}

accelerator, gathered = Accelerator(cpu=True), {}
for count, last in [(1, "pad"), *((n, last) for n in (5, 16, 21) for last in ("short", "pad"))]:
    ours, theirs = gathered[f"{count} {last}"] = [], []
    for batch in PreparedLoader(bl.Loader(rows(count), 4, last=last), accelerator):
        values = gather_rows(accelerator, {"id": batch["id"]}, batch.get("batch_mask"))
        ours += values["id"].tolist()
        if last == "pad":
            theirs += accelerator.gather_for_metrics(batch["id"]).tolist()

record(run=run, gathered=gathered)
accelerator.end_training()
