// `fulmen doctor`: prints what was found, and the fix for what was not. It changes nothing.
import { Command } from 'commander';
import { messageOf } from '../../common/errors';
import { cudaObstacle, hasNvidiaDriver, loadAddon, requireLibtorch, SetupError } from '../../runtime';
import { requireAddon, type AddonName } from '../../runtime/addons';
import {
  countTpuChips,
  explainMissingLibtpu,
  findLibtpu,
  requireCpuPlugin,
  requirePjrtPlugin,
} from '../../runtime/pjrt-plugins';
import { checkPlatform, hostArch } from '../../runtime/platform';
import { findBuildTools, findPip, type Program } from '../../runtime/setup/programs';

function print(status: 'ok' | 'FAILED' | 'absent', subject: string, detail: string): void {
  console.log(`${status.padEnd(8)}${subject.padEnd(18)}${detail}`);
}

/** Prints what `examine` returns, or else what it throws. Returns whether it passed. */
function check(subject: string, examine: () => string, { isOptional = false } = {}): boolean {
  try {
    print('ok', subject, examine());
    return true;
  } catch (error) {
    print(isOptional ? 'absent' : 'FAILED', subject, messageOf(error).split('\n')[0]);
    if (!isOptional) process.exitCode = 1;
    return false;
  }
}

function platform(): string {
  checkPlatform();
  const { header } = process.report.getReport() as { header: { glibcVersionRuntime: string } };
  return `Linux ${process.arch}, glibc ${header.glibcVersionRuntime}, Node ${process.versions.node}`;
}

function libtorch(): string {
  const { version, flavour, origin, folder } = requireLibtorch();
  return `${version} (${flavour.toUpperCase()}, from ${origin}) in ${folder}`;
}

function addon(name: AddonName): string {
  loadAddon(name);
  return requireAddon(name, requireLibtorch()).file;
}

function gpus(): string {
  const count = (loadAddon('cuda') as { deviceCount(): number }).deviceCount();
  if (count > 0) return `${count}`;
  throw new SetupError(
    'CUDA sees no GPU. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES; CUDA 13 takes driver 580 or later.',
  );
}

function checkCuda(): void {
  const obstacle = cudaObstacle();
  if (obstacle && (!hasNvidiaDriver() || process.env.FULMEN_CUDA === '0')) print('absent', 'CUDA', obstacle);
  else if (check('cuda addon', () => addon('cuda'))) check('GPUs', gpus);
}

/** What XLA lacks is a failure only where it is wanted: on a machine with a TPU, or under `PJRT_DEVICE`. */
function checkXla(): void {
  if (hostArch !== 'x64') return print('absent', 'XLA', 'Its plugins exist only for x64.');
  const chips = countTpuChips();
  const isWanted = chips > 0 || Boolean(process.env.PJRT_DEVICE);
  check('xla addon', () => addon('xla'), { isOptional: !isWanted });
  check('XLA CPU plugin', () => requireCpuPlugin().file, { isOptional: true });
  const libtpu = findLibtpu();
  if (libtpu) print('ok', 'libtpu', chips > 0 ? libtpu : `${libtpu}, which is not opened without a TPU`);
  else print('absent', 'libtpu', chips > 0 ? explainMissingLibtpu() : 'Needed only on a machine with a TPU.');
  if (chips > 0) print('ok', 'TPU chips', `${chips}`);
  if (isWanted) check('XLA device', () => requirePjrtPlugin().kind);
}

function printTool(name: string, program: Program | undefined, use: string): void {
  if (program) print('ok', name, program.version);
  else print('absent', name, `Needed only to ${use}.`);
}

function action(): void {
  if (!check('platform', platform)) return;
  if (check('libtorch', libtorch) && check('core addon', () => addon('core'))) {
    checkCuda();
    checkXla();
  }
  printTool('pip', findPip(), 'fetch libtorch: `apt install python3-pip`');
  for (const [name, program] of Object.entries(findBuildTools())) {
    printTool(name, program, 'compile an addon: `apt install g++ cmake ninja-build`');
  }
}

/** The `doctor` command. Its exit status is 1 when something that Fulmen needs is wrong. */
export function doctorCommand(): Command {
  return new Command('doctor').description('show what was found, and how to fix what was not').action(action);
}
