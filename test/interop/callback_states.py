"""For each callback: resumes the checkpoint that Fulmen left in its folder, and leaves one for Fulmen."""

import contextlib
import json
import sys
from pathlib import Path

from callbacks import C, L, Net, snake


def fit(name, options, folder, epochs, resume=None):
    model, stopper = Net(), C.EarlyStopping("score", mode="max", patience=5)
    saver = C.ModelCheckpoint(folder, monitor="score", save_top_k=2, save_last=True)
    callbacks = [getattr(C, name)(**snake(options)), stopper, saver]
    quiet = dict(logger=False, enable_progress_bar=False, enable_model_summary=False, accelerator="cpu")
    trainer = L.Trainer(callbacks=callbacks, max_epochs=epochs, **quiet)
    trainer.fit(model, ckpt_path=resume)
    return dict(
        head=model.head.weight[0].tolist(),
        waitCount=stopper.wait_count,
        best=sorted(Path(path).name for path in saver.best_k_models),
    )


outcomes = {}
with contextlib.redirect_stdout(sys.stderr):
    for name, options in json.loads(sys.argv[2]).items():
        ours, theirs = (Path(sys.argv[1], name, side) for side in ("fulmen", "lightning"))
        outcomes[name] = fit(name, options, ours, 5, ours / "last.ckpt")
        fit(name, options, theirs, 2)
print(json.dumps(outcomes))
