// What this machine is, and whether Fulmen can run on it.
import { existsSync, readFileSync } from 'node:fs';
import { SetupError } from './errors';

/** The facts that decide whether libtorch's binaries can run. */
export interface Platform {
  os: string;
  arch: string;
  musl: boolean;
}

/** The files that are mapped into this process, shared libraries among them. */
export function mappedFiles(): string[] {
  const maps = '/proc/self/maps';
  return existsSync(maps) ? (readFileSync(maps, 'utf8').match(/\/.*/g) ?? []) : [];
}

/** This machine. */
export function currentPlatform(): Platform {
  const musl = mappedFiles().some((file) => file.includes('/ld-musl-'));
  return { os: process.platform, arch: process.arch, musl };
}

function refusal({ os, arch, musl }: Platform): string | undefined {
  if (os === 'darwin') return 'this is macOS. Use a Linux container or virtual machine.';
  if (os === 'win32') return 'this is Windows. Use WSL 2 or a Linux container.';
  if (os !== 'linux' || (arch !== 'x64' && arch !== 'arm64')) return `this is ${os} on ${arch}.`;
  if (musl) return 'this Linux has musl, for which PyTorch is not built. Use an image such as node:22-slim.';
  return undefined;
}

/** Throws unless Fulmen can run on `platform`. */
export function checkPlatform(platform = currentPlatform()): void {
  const reason = refusal(platform);
  if (reason) throw new SetupError(`Fulmen runs on Linux with glibc, on x64 or arm64, but ${reason}`);
}

/** Whether NVIDIA's driver is there: on a host, in a container that was given a GPU, or under WSL. */
export function hasNvidiaDriver(): boolean {
  return ['/dev/nvidiactl', '/usr/lib/wsl/lib/libcuda.so.1'].some((file) => existsSync(file));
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
    return library !== undefined && !readFileSync(library).includes(`${version}\0`);
  });
}
