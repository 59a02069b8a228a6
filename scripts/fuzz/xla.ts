// Makes the calls of the operators that have a lowering rule on XLA's CPU plugin. A result must be eager mode's.
import { existsSync, symlinkSync } from 'node:fs';
import path from 'node:path';
import { torch } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { messageOf } from '#lib/common/errors';
import { flatten } from '#lib/common/tree';
import { requireLibtorch } from '#lib/runtime/index';
import { cpuPluginPaths } from '#lib/runtime/pjrt-plugins';
import { native } from '#lib/tensor/native';
import { Devices } from '#lib/xla/index';
import { hasRule } from '#lib/xla/lowering/index';
import { operators } from './operators';
import { drawTwins, Finding, UNREPEATABLE, type Attempt, type Subject } from './subject';

/** Most draws are refused, and only one that is not is worth a compilation. */
const MAX_DRAWS = 50;
const MAX_ELEMENTS = 1000;

/** In the text of a call, a value at which rounding or the order of operations decides the result. */
const EXTREME = /NaN|Infinity|\d{7}/;
/** In the text of a call, what has several right results: the index of a tie, or a write to shared elements. */
const AMBIGUOUS = /^(kthvalue|median|topk)\.|^\w+_\.\w+\(.* expanded/;
/** libtorch takes the shapes and values of their operands on trust, because its own callers have made those. */
const TRUSTING = /_backward|^binary_cross_entropy|^native_group_norm/;

const tensorsIn = (tree: unknown) => flatten(tree).leaves.filter((leaf) => leaf instanceof torch.Tensor);

/** An empty tensor may still have a huge size, which a rule would build a table for. */
const isSmall = (tensor: torch.Tensor): boolean =>
  [tensor.numel(), ...tensor.shape].every((size) => Math.abs(size) <= MAX_ELEMENTS);

function eagerResults({ run }: Attempt): torch.Tensor[] | undefined {
  try {
    const results = tensorsIn(run());
    return results.every(isSmall) ? results : undefined;
  } catch {
    return undefined;
  }
}

/** The results of the call in a step. They are on the host again once the devices have been closed. */
function tracedResults({ args, run }: Attempt): torch.Tensor[] {
  const devices = new Devices([0], undefined);
  try {
    for (const tensor of tensorsIn(args)) devices.adopt(tensor);
    return tensorsIn(devices.trace(run));
  } finally {
    devices.close();
  }
}

function onDevices(subject: Subject, isRepeatable: boolean): Subject {
  const draw: Subject['draw'] = async (pick) => {
    let [eager, traced] = await drawTwins(subject, pick);
    let expected = eagerResults(eager);
    for (let draws = 1; !expected && draws < MAX_DRAWS; draws++) {
      [eager, traced] = await drawTwins(subject, pick);
      expected = eagerResults(eager);
    }
    const run = (): void => {
      try {
        const results = tracedResults(traced);
        if (isRepeatable && !EXTREME.test(traced.text) && !AMBIGUOUS.test(traced.text))
          assertClose(results, expected, { rtol: 0.02, atol: 1e-3, equalNan: true });
      } catch (error) {
        const message = messageOf(error).replace(/\n+/g, ' ');
        // Eager mode checks no index or divisor for an empty result, and XLA does.
        if (/ran on XLA/.test(message) && expected?.every((result) => result.numel() === 0)) return;
        if (expected && !/cannot run/.test(message)) throw new Finding(message);
      }
    };
    return { text: traced.text, run };
  };
  return { name: subject.name, count: 1, draw };
}

/** Those subjects of the target `operators` that XLA can run. */
export function xla(): Subject[] {
  // The executables go into the child's own folder.
  const { folder } = cpuPluginPaths();
  if (!existsSync(path.basename(folder))) symlinkSync(folder, path.basename(folder));
  Object.assign(process.env, {
    PJRT_DEVICE: 'CPU',
    FULMEN_CACHE: process.cwd(),
    LIBTORCH: requireLibtorch().folder,
  });

  return operators().flatMap((subject) => {
    const [operator] = subject.name.split('.');
    const isRandom = native.overloads(operator).some(({ random }) => random);
    return hasRule(`aten::${operator}`) && !TRUSTING.test(operator)
      ? onDevices(subject, !isRandom && !UNREPEATABLE.test(subject.name))
      : [];
  });
}
