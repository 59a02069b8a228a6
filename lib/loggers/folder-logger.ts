// What the loggers that write files share: the folder `<saveDir>/<name>/version_<n>` and its `hparams.yaml`.
import { mkdirSync, readdirSync } from 'node:fs';
import { createRequire } from 'node:module';
import path from 'node:path';
import type * as Yaml from 'yaml';
import { MisconfigurationError, messageOf } from '../common/errors';
import { describe } from '../common/values';
import { Logger } from '../core';
import { writeAtomically } from '../serialization';
import { isRankZero } from './rank';
import { plainHyperparams } from './values';

/** The options of every logger that writes files. */
export interface FolderLoggerOptions {
  /** The folder that holds all experiments. */
  saveDir: string;
  /** The experiment's folder in `saveDir`; `'lightning_logs'` by default, and none if it is empty. */
  name?: string | null;
  /** A number `n` gives the folder `version_<n>` and a string is the folder's name. By default, the next number. */
  version?: string | number | null;
  /** Goes before each metric's name, with a hyphen. */
  prefix?: string;
}

/** Python's YAML reader takes `1e-7` for a string, and needs the point in `1.0e-7`. */
const EXPONENT: Yaml.ScalarTag = {
  tag: 'tag:yaml.org,2002:float',
  default: true,
  identify: (value) => typeof value === 'number' && /^-?\de/.test(String(value)),
  test: /^-?\d\.0e[-+]\d+$/,
  resolve: Number,
  stringify: ({ value }) => String(value).replace('e', '.0e'),
};

/** Base class of {@link CSVLogger} and {@link TensorBoardLogger}. */
export abstract class FolderLogger extends Logger {
  readonly name: string;
  /** Every hyperparameter logged so far. */
  hparams: Record<string, unknown> = {};
  protected readonly prefix: string;
  /** Whether `setup` has run here, which a Trainer does on rank 0 only. */
  private isStarted = false;
  private readonly folder: string;
  private chosenVersion: string | number | undefined;
  /** Whether the version was given, or its folder was made by this logger. */
  private ownsVersion: boolean;

  protected constructor(call: string, { saveDir, name, version, prefix }: Required<FolderLoggerOptions>) {
    super();
    if (typeof saveDir !== 'string') {
      throw new TypeError(`${call}: saveDir must be the path of a folder, received ${describe(saveDir)}.`);
    }
    this.folder = saveDir;
    this.name = checkFolderName(call, 'name', name ?? '');
    const isNumber = Number.isSafeInteger(version) && (version as number) >= 0;
    this.chosenVersion =
      version === null || isNumber ? (version ?? undefined) : checkFolderName(call, 'version', version);
    this.ownsVersion = version !== null;
    this.prefix = prefix;
  }

  /** Until a run starts, an automatic version is the next free one, which another run may yet take. */
  get version(): string | number {
    return (this.chosenVersion ??= nextVersion(this.rootDir));
  }

  override get saveDir(): string {
    return this.folder;
  }

  override get rootDir(): string {
    return path.join(this.folder, this.name);
  }

  override get logDir(): string {
    return this.versionDir;
  }

  /** Whether this is a rank other than 0, where nothing is written. */
  protected get isSilent(): boolean {
    return !this.isStarted && !isRankZero();
  }

  private get versionDir(): string {
    return path.join(
      this.rootDir,
      typeof this.version === 'string' ? this.version : `version_${this.version}`,
    );
  }

  /** Makes the folder. Making it is what claims a number, so runs that start together never share one. */
  override setup(): void {
    try {
      mkdirSync(this.rootDir, { recursive: true });
      while (!this.ownsVersion) {
        this.ownsVersion = makeNewFolder(this.versionDir);
        if (!this.ownsVersion) this.chosenVersion = nextVersion(this.rootDir);
      }
      mkdirSync(this.logDir, { recursive: true });
      this.isStarted = true;
    } catch (error) {
      const message = `${this.constructor.name}: cannot make a folder in '${this.rootDir}'. Choose another saveDir. ${messageOf(error)}`;
      throw new MisconfigurationError(message, { cause: error });
    }
  }

  /** Adds `params` to `hparams.yaml`. */
  protected async saveHyperparams(params: unknown): Promise<void> {
    const call = `${this.constructor.name}.logHyperparams`;
    this.hparams = { ...this.hparams, ...plainHyperparams(call, params) };
    if (this.isSilent) return;
    this.setup();
    const yaml = createRequire(__filename)('yaml') as typeof Yaml;
    const text = yaml.stringify(this.hparams, { version: '1.1', customTags: (tags) => [EXPONENT, ...tags] });
    await writeAtomically(call, path.join(this.logDir, 'hparams.yaml'), text);
  }
}

/** Checks that the option is a relative path that stays inside the folder that it is joined to. */
export function checkFolderName(call: string, option: string, value: unknown): string {
  if (typeof value === 'string' && !path.isAbsolute(value) && !value.split(/[\\/]/).includes('..'))
    return value;
  throw new MisconfigurationError(
    `${call}: ${option} must name a folder inside saveDir, received ${describe(value)}.`,
  );
}

function nextVersion(rootDir: string): number {
  try {
    const taken = readdirSync(rootDir).map((name) => Number(/^version_(\d{1,15})$/.exec(name)?.[1] ?? -1));
    return taken.reduce((highest, version) => Math.max(highest, version), -1) + 1;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return 0;
    throw error;
  }
}

function makeNewFolder(folder: string): boolean {
  try {
    mkdirSync(folder);
    return true;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'EEXIST') return false;
    throw error;
  }
}
