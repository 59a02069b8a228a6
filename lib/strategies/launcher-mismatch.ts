// An outside launcher decides how many ranks there are. This says so when the options ask for something else.
import { warn } from '../common/warn';
import type { Nullable } from '../core';
import { SLURMEnvironment } from '../plugins';
import type { HardwareOptions } from './connector';
import type { ParallelStrategy } from './parallel';
import { Strategy } from './strategy';

/** Warns where the processes that were started are not those that `options` lead the user to expect. */
export function warnOfLauncherMismatch(
  strategy: Strategy,
  options: Nullable<HardwareOptions>,
  call = 'new Trainer',
): void {
  const problem = countsProcesses(strategy)
    ? parallelProblem(strategy, options)
    : loneProblem(strategy, options);
  if (problem) warn(`${call}: ${problem}`);
}

/** Whether the strategy says how many processes it runs on each machine, and so joins those of a launcher. */
function countsProcesses(strategy: Strategy): strategy is ParallelStrategy {
  return 'numProcesses' in strategy;
}

function parallelProblem(
  strategy: ParallelStrategy,
  { devices }: Nullable<HardwareOptions>,
): string | undefined {
  const { clusterEnvironment: cluster, numNodes, numProcesses } = strategy;
  const launched = cluster.worldSize();
  if (launched === undefined || cluster.globalRank()) return undefined;
  const isSlurm = cluster instanceof SLURMEnvironment;
  if (isSlurm && cluster.lacksSrun) return cluster.srunAdvice;

  const countsDevices =
    strategy.options.parallelDevices || ![undefined, 'auto', '-1'].includes(devices?.toString());
  const agrees = countsDevices
    ? launched === numProcesses * numNodes
    : launched % numNodes === 0 && !(numNodes > 1 && cluster.isOnOneMachine);
  if (agrees) return undefined;
  const asked = countsDevices ? `${numProcesses} on each of numNodes: ${numNodes}` : `numNodes: ${numNodes}`;
  const remedy = isSlurm
    ? 'Make --ntasks-per-node equal devices, and --nodes equal numNodes'
    : 'Start one process for each device';
  return (
    `the launcher (${cluster.constructor.name}) started ${launched} ${launched === 1 ? 'rank' : 'ranks'}, but devices and ` +
    `numNodes ask for ${asked}. The run has the launcher's ${launched}. ${remedy}, or change the options.`
  );
}

/** The tasks of a SLURM step may be meant as separate runs, as in a sweep, so they are not joined unasked. */
function loneProblem(
  { clusterEnvironment: cluster }: Strategy,
  { strategy, plugins }: Nullable<HardwareOptions>,
): string | undefined {
  const isChosen =
    (strategy ?? 'auto') !== 'auto' || [plugins].flat().some((plugin) => plugin instanceof Strategy);
  if (isChosen || !(cluster instanceof SLURMEnvironment) || (cluster.worldSize() ?? 1) === 1)
    return undefined;
  const situation = cluster.lacksSrun
    ? `the SLURM job has ${cluster.worldSize()} tasks, but srun did not start this process, so it trains alone.`
    : `srun started ${cluster.worldSize()} tasks, and each trains a model of its own.`;
  return `${situation} To train one model together, use srun and strategy: 'ddp'. If this is meant, pass strategy: 'single_device'.`;
}
