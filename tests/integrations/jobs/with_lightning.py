import pickle

import lightning
import pytorch_lightning
import torch
import torchmetrics
from common import OUT, RANKS, record, refusal, rows, training_loader
from lightning.pytorch.callbacks import ModelCheckpoint

import batchline as bl


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.trained, self.validated = [], []
        self.square = torchmetrics.MeanMetric()

    def training_step(self, batch):
        self.trained.append({key: batch[key].tolist() for key in ("id", "draw")})
        return ((self.weight - batch["id"]) ** 2).mean()

    def validation_step(self, batch):
        ids = batch["id"]
        self.validated += ids.tolist()
        self.square.update(ids**2)
        self.log("square", self.square)
        self.log("logged", (ids**2).float().mean(), batch_size=float(len(ids)), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class SaveAtEpochStart(lightning.Callback):
    def __init__(self, folder):
        self.folder = folder

    def on_train_epoch_start(self, trainer, _):
        trainer.save_checkpoint(self.folder / f"start-{trainer.global_step}.ckpt")


def new_trainer(callbacks=(), **options):
    return lightning.Trainer(
        accelerator="cpu",
        devices=RANKS,
        strategy="ddp" if RANKS > 1 else "auto",
        callbacks=list(callbacks),
        logger=False,
        enable_checkpointing=any(isinstance(c, ModelCheckpoint) for c in callbacks),
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )


def fit(trainer, validates, checkpoint=None, seed=0):
    model = Model()
    validation = bl.Loader(rows(5), 2, to="torch") if validates else None
    trainer.fit(model, training_loader(to="torch", seed=seed), validation, ckpt_path=checkpoint)
    return {"steps": model.trained, "weight": model.weight.item()}


def saver(folder, name, **when):
    return ModelCheckpoint(
        folder, name + "-{step}", auto_insert_metric_name=False, save_top_k=-1, **when
    )


runs = {}
for limit, count in ("max_epochs", 4), ("max_steps", 16):
    for validates in True, False:
        folder = OUT / f"{limit}-{validates}"
        savers = [
            saver(folder, "step", every_n_train_steps=1),
            saver(folder, "end"),
            SaveAtEpochStart(folder),
        ]
        run = {"unbroken": fit(new_trainer(savers, **{limit: count}), validates)}
        for step in 8, 10:
            fit(stopped := new_trainer(max_steps=step), validates)
            stopped.save_checkpoint(folder / f"stopped-{step}.ckpt")

        run["resumed"] = {
            name: fit(new_trainer(**{limit: count}), validates, folder / f"{name}.ckpt")
            for name in ("step-10", "step-12", "end-12", "start-8", "stopped-8", "stopped-10")
        }
        runs[folder.name] = run

validations = {}
for count in 5, 21, 101:
    model, loader = Model(), bl.Loader(rows(count), 4, to="torch")
    [metrics] = new_trainer().validate(model, loader, verbose=False)
    validations[count] = {"ids": model.validated, **metrics}


def is_mended_by(package, loader_state):
    """Whether a Trainer's own callbacks, after a pickle, change a checkpoint with this state."""
    checkpoint = torch.load(folder / "stopped-10.ckpt")
    loop = checkpoint["loops"]["fit_loop"]
    loop["state_dict"]["combined_loader"] = [loader_state]
    before = repr(loop)
    for callback in pickle.loads(pickle.dumps(package.Trainer(barebones=True).callbacks)):
        callback.on_load_checkpoint(None, None, checkpoint)
    return repr(loop) != before


record(
    mended=[
        [is_mended_by(package, state) for state in (training_loader().state_dict(), {"epoch": 2})]
        for package in (lightning, pytorch_lightning)
    ],
    runs=runs,
    validations=validations,
    other_seed=refusal(fit, new_trainer(max_epochs=4), False, folder / "step-10.ckpt", seed=1),
)
