// Packs a run for the ranks that `ddp_spawn` starts, leaving out what only rank 0 uses.
import path from 'node:path';
import type { Callback, RunRequest } from '../../core';
import { loggerForOtherRanks } from '../../loggers/absent-logger';
import type { Command } from '../../process';
import { builtInName } from '../../serialization/built-ins';
import type { TrainerSetup } from '../state/setup';
import { pack } from './envelope';

/** The command of a rank that rebuilds `request`. It rejects, naming what cannot travel, before anything has started. */
export async function spawnCommand(
  request: RunRequest,
  { trainer, settings, strategy, random }: Pick<TrainerSetup, 'trainer' | 'settings' | 'strategy' | 'random'>,
): Promise<Command> {
  const given = [request.trainerOptions.callbacks ?? []].flat() as Callback[];
  // The default checkpoint callback goes along, because what it remembers decides when all ranks save.
  // With checkpointing off, any such callback is the module's, which makes it again on each rank.
  const checkpoints = settings.enableCheckpointing ? trainer.checkpointCallbacks : [];
  const builtIn = checkpoints.filter(({ constructor }) => builtInName(constructor));
  const callbacks = [...new Set([...given, ...builtIn])];
  const trainerOptions = {
    ...request.trainerOptions,
    strategy,
    callbacks: callbacks.filter(({ rankZeroOnly, role }) => !rankZeroOnly && role !== 'progressBar'),
    enableProgressBar: false,
    logger: trainer.loggers.map(loggerForOtherRanks),
  };
  const [rngState] = random.state();
  const input = await pack(`Trainer.${request.fn}`, { ...request, trainerOptions, rngState });
  return { args: [path.join(__dirname, 'spawned-rank.js')], input };
}
