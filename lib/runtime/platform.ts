// What this machine is, and whether Fulmen can run on it.
import { closeSync, openSync, readSync } from 'node:fs';
import { SetupError } from './errors';
import { isReadable, readIfReadable } from './files';

/** The processors that Fulmen runs on, by Node's name, each with the name that wheels and compilers use. */
export const machines = { x64: 'x86_64', arm64: 'aarch64' } as const;

/** Node's name of a processor that Fulmen runs on. */
export type Arch = keyof typeof machines;

/** This machine's processor, once {@link checkPlatform} has passed. */
export const hostArch = process.arch as Arch;

/** The facts that decide whether libtorch's binaries can run. */
export interface Platform {
  os: string;
  arch: string;
  musl: boolean;
  /** The JavaScript runtime, where it only imitates Node. */
  runtime?: 'Bun' | 'Deno';
}

/** The files that are mapped into this process, shared libraries among them. */
export function mappedFiles(): string[] {
  return readIfReadable('/proc/self/maps')?.toString().match(/\/.*/g) ?? [];
}

/** This machine. */
function currentPlatform(): Platform {
  const musl = mappedFiles().some((file) => file.includes('/ld-musl-'));
  const runtime = process.versions.bun ? 'Bun' : process.versions.deno ? 'Deno' : undefined;
  return { os: process.platform, arch: process.arch, musl, runtime };
}

function refusal({ os, arch, musl }: Platform): string | undefined {
  if (os === 'darwin') return 'this is macOS. Use a Linux container or virtual machine.';
  if (os === 'win32') return 'this is Windows. Use WSL 2 or a Linux container.';
  if (os !== 'linux' || !Object.hasOwn(machines, arch)) return `this is ${os} on ${arch}.`;
  if (musl) return 'this Linux has musl, for which PyTorch is not built. Use an image such as node:22-slim.';
  return undefined;
}

/** Throws unless Fulmen can run on `platform`. */
export function checkPlatform(platform = currentPlatform()): void {
  if (platform.runtime) {
    throw new SetupError(
      `Fulmen runs on Node, but this is ${platform.runtime}, which cannot load libtorch as Node does. ` +
        `Start the program with \`node\`. ${platform.runtime} can still install its packages.`,
    );
  }
  const reason = refusal(platform);
  if (reason) throw new SetupError(`Fulmen runs on Linux with glibc, on x64 or arm64, but ${reason}`);
}

/** The processors by their numbers in the header of an ELF file. */
const elfMachines: Partial<Record<number, Arch>> = { 62: 'x64', 183: 'arm64' };

/** The processor that the binary `file` was built for, if it is one of Fulmen's. */
export function archOf(file: string): Arch | undefined {
  const field = Buffer.alloc(2);
  const descriptor = openSync(file, 'r');
  try {
    readSync(descriptor, field, { position: 18 });
  } finally {
    closeSync(descriptor);
  }
  return elfMachines[field.readUInt16LE()];
}

/** Whether NVIDIA's driver is there: on a host, in a container that was given a GPU, or under WSL. */
export function hasNvidiaDriver(): boolean {
  return ['/dev/nvidiactl', '/usr/lib/wsl/lib/libcuda.so.1'].some(isReadable);
}

const systemLibraries: Record<string, RegExp> = {
  GLIBC: /\/libc(\.so\.6|-[\d.]+\.so)$/,
  GLIBCXX: /\/libstdc\+\+\.so[.\d]*$/,
  CXXABI: /\/libstdc\+\+\.so[.\d]*$/,
};

/**
 * Those of the symbol versions, such as `GLIBC_2.34`, that this machine's C and C++ libraries lack. A
 * library lists the versions that it defines among its strings, which is quicker to read than `process.report`.
 */
export function missingSymbolVersions(versions: readonly string[]): string[] {
  const mapped = versions.length > 0 ? mappedFiles() : [];
  return versions.filter((version) => {
    const library = mapped.find((file) => systemLibraries[version.split('_')[0]]?.test(file));
    return library !== undefined && readIfReadable(library)?.includes(`${version}\0`) === false;
  });
}
