// Averaged weights never saw any data, so the running statistics of their batch norms must be measured anew.
import { Callback, type LightningModule, type TrainerView } from '../../core';
import type { Module } from '../../nn';
import { noGrad, type Tensor } from '../../tensor';
import { batchNorms } from '../finetuning';

/** Measures each batch norm over one epoch of the training data, at a rate of 0. Nothing else changes. */
export async function measureBatchNorms(trainer: TrainerView, module: LightningModule): Promise<void> {
  const layers = batchNorms(module).flatMap(([, layer]) =>
    layer.trackRunningStats && layer.training ? layer : [],
  );
  if (layers.length === 0) return;
  const momenta = layers.map(({ momentum }) => momentum);
  const buffers = (): Tensor[] => layers.flatMap((layer: Module) => layer.buffers());
  let measured: Tensor[] = [];

  const measuring = new Callback();
  measuring.onTrainStart = () => {
    for (const group of trainer.optimizers[0].paramGroups) group.lr = 0;
    for (const layer of layers) {
      layer.resetRunningStats();
      layer.momentum = null;
    }
  };
  measuring.onTrainEpochEnd = () => {
    measured = buffers().map((buffer) => buffer.clone());
    trainer.shouldStop = true;
  };
  try {
    // The limit is for a stream with no end.
    await trainer.rehearse({ maxSteps: trainer.globalStep, callbacks: [measuring] });
  } finally {
    layers.forEach((layer, i) => (layer.momentum = momenta[i]));
  }
  const targets = buffers();
  noGrad(() => measured.forEach((values, i) => targets[i].copy_(values)));
}
