import torch
import transformers
from common import OUT, RANKS, record, refusal, rows, training_loader

import batchline as bl
from batchline.integrations.transformers import Trainer


class Model(torch.nn.Module):
    """Its logits are the rows' ids, and while the weight is 0 a row's loss is its id squared."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.trained = []

    def forward(self, id, draw, labels=None):
        if self.training:
            self.trained.append({"id": id.tolist(), "draw": draw.tolist()})
        return {"loss": ((self.weight - id) ** 2).mean(), "logits": id, "aux": self.weight}


def new_trainer(model, folder="unused", train=None, valid=None, metrics=None, **options):
    arguments = transformers.TrainingArguments(
        str(OUT / folder),
        use_cpu=True,
        ddp_backend="gloo" if RANKS > 1 else None,
        report_to="none",
        disable_tqdm=True,
        **{"num_train_epochs": 4, "learning_rate": 0.1, "save_strategy": "no", **options},
    )
    return Trainer(
        model, arguments, train_dataset=train, eval_dataset=valid, compute_metrics=metrics
    )


def labelled(count):
    return rows(count).map(lambda row: {**row, "label": row["id"] + 1})


def fit(folder, checkpoint=None, loader=None, **options):
    model = Model()
    loader = training_loader() if loader is None else loader
    valid = bl.Loader(labelled(5), 2, last="pad")
    trainer = new_trainer(model, folder, loader, valid, eval_strategy="epoch", **options)
    trainer.train(checkpoint and str(OUT / folder / f"checkpoint-{checkpoint}"))
    trainer.accelerator.wait_for_everyone()
    return {"steps": model.trained, "weight": model.weight.item()}


# Under accumulation an epoch's 4 batches make 2 updates, of 3 batches and of 1.
runs = {}
for size, batches_at in (1, {10: 10, 12: 12}), (3, {5: 11, 6: 12}):
    folder, options = f"by-{size}", {"gradient_accumulation_steps": size}
    runs[folder] = {
        "unbroken": fit(folder, save_strategy="steps", save_steps=1, **options),
        "resumed": {
            f"step-{batches}": fit(folder, step, **options) for step, batches in batches_at.items()
        },
    }
runs["by-1"]["resumed"]["callbacks-9"] = fit(
    "by-1", 9, restore_callback_states_from_checkpoint=True
)
fit("datasets", loader=[{"id": 0, "draw": 0}] * 4, save_strategy="epoch", num_train_epochs=1)


def seen(result):
    return {"ids": result.predictions[0].tolist(), "labels": result.label_ids.tolist()}


evaluations = {}
for count, last in [(1, "pad"), *((n, last) for n in (5, 21, 101) for last in ("short", "pad"))]:
    loader = bl.Loader(labelled(count), 4, last=last)
    trainer = new_trainer(Model(), valid={"a": loader}, metrics=seen, per_device_eval_batch_size=3)
    evaluations[f"{count} {last}"] = {
        **trainer.evaluate(),
        "predictions": trainer.predict(loader).predictions[0].tolist(),
    }

holes = labelled(21).map(lambda row: bl.DROP if row["id"] % 5 == 1 else row)
with_holes = new_trainer(Model(), metrics=seen).evaluate(bl.Loader(holes, 4, last="pad"))

ends = []
new_trainer(
    Model(),
    metrics=lambda result, compute_result: ends.append(compute_result) or {},
    batch_eval_metrics=True,
).evaluate(bl.Loader(labelled(21), 6 // RANKS, last="pad"))

# A real language model, whose loss the Trainer otherwise scales by the tokens of all ranks.
transformers.set_seed(0)
sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=20, **sizes)).eval()
tokens = torch.randint(20, (13, 6))
loader = bl.Loader(bl.from_arrays(input_ids=tokens, labels=tokens), 4, last="pad")
language = {
    "ours": new_trainer(llama).evaluate(loader)["eval_loss"],
    "all at once": llama(input_ids=tokens, labels=tokens).loss.item(),
}

texts = [row[: 2 + number % 5] for number, row in enumerate(tokens.numpy())]
pad = {"input_ids": bl.Pad(mask="attention_mask"), "labels": bl.Pad(value=-100)}
loader = bl.Loader(bl.from_arrays(input_ids=texts, labels=texts), 4, pad=pad)
trainer = new_trainer(llama, train=loader, valid=loader, learning_rate=0.03)
language["untrained"] = trainer.evaluate()["eval_loss"]
trainer.train()
language["trained"] = trainer.evaluate()["eval_loss"]

record(
    runs=runs,
    evaluations=evaluations,
    with_holes=with_holes,
    ends=ends,
    language=language,
    epoch_again=fit("by-1", 10, ignore_data_skip=True),
    other_size=fit(
        "by-1",
        9,
        training_loader(batch_size=4 // RANKS),
        gradient_accumulation_steps=2,
        max_steps=20,
    ),
    refusals={
        "seed": refusal(fit, "by-1", 10, training_loader(seed=1)),
        "no state": refusal(fit, "datasets", 1),
        "padding": refusal(fit, "unused", None, training_loader(last="pad")),
        "ranks": refusal(fit, "unused", None, training_loader(rank=0, world_size=3)),
        "tuples": refusal(fit, "unused", None, bl.Loader(rows(8).select("id", as_tuple=True), 2)),
    },
)
