// `fulmen setup`: fetches libtorch, and compiles the addons where no built ones fit.
import { Command } from 'commander';
import { loadAddon } from '../../runtime';
import { setup, type SetupOptions } from '../../runtime/setup';
import { statusAfter } from '../exit';

async function action({ cuda, xla }: SetupOptions): Promise<void> {
  const interruption = new AbortController();
  for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) {
    process.on(name, () => {
      process.exitCode = statusAfter(name);
      interruption.abort();
    });
  }
  try {
    const { libtorch, addons } = await setup({ cuda, xla, signal: interruption.signal });
    // Ready means that it loads, CUDA included even where there is no driver yet, as in an image build.
    process.env.FULMEN_CUDA = addons.includes('cuda') ? '1' : '0';
    addons.forEach((name) => loadAddon(name));
    const devices = addons.includes('cuda') ? 'the CPU and CUDA' : 'the CPU';
    console.log(`Fulmen is ready for ${devices}, with libtorch ${libtorch.version} in ${libtorch.folder}`);
    if (xla) console.log("XLA is ready too. PJRT_DEVICE=CPU runs accelerator: 'tpu' on its CPU plugin.");
  } catch (error) {
    if (!interruption.signal.aborted) throw error;
    console.error('Setup was interrupted, and left nothing half-installed. Run `npx fulmen setup` again.');
  }
}

/** The `setup` command. */
export function setupCommand(): Command {
  return new Command('setup')
    .description('fetch libtorch, and compile the addons if no built ones fit')
    .option('--cuda', 'set up CUDA too (the default when an NVIDIA driver is found)')
    .option('--no-cuda', 'set up the CPU only')
    .option('--xla', "set up XLA too, for accelerator: 'tpu', and fetch its CPU plugin")
    .action(action);
}
