// What the loggers that write files share: the folder `<saveDir>/<name>/version_<n>` and its `hparams.yaml`.
import { readdirSync } from 'node:fs';
import path from 'node:path';
import { codeOf, MisconfigurationError } from '../common/errors';
import { describe } from '../common/values';
import { Logger, type Awaitable } from '../core';
import { defineTravel, formatYaml, writeAtomically } from '../serialization';
import { causeOf, checkLogFolder, makeFolder } from '../serialization/folders';
import {
  expandHome,
  fromFileUrl,
  isUrl,
  joinLocation,
  listFolder,
  resolveLocation,
  withStore,
} from '../storage';
import { BackgroundWriter } from './background-writer';
import { isRankZero } from './rank';
import { plainHyperparams } from './values';

const HPARAMS = 'hparams.yaml';

/** The options of every logger that writes files. */
export interface FolderLoggerOptions {
  /** The folder that holds all experiments: a path, or an `s3://` URL. */
  saveDir: string;
  /** The experiment's folder in `saveDir`; `'lightning_logs'` by default, and none if it is empty. */
  name?: string | null;
  /** A number `n` gives the folder `version_<n>` and a string is the folder's name. By default, the next number. */
  version?: string | number | null;
  /** Goes before each metric's name, with a hyphen. */
  prefix?: string;
}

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
  private hparamsWriter: BackgroundWriter<string> | undefined;

  static {
    defineTravel(this, { staysBehind: ['isStarted', 'hparamsWriter'] });
  }

  protected constructor(call: string, { saveDir, name, version, prefix }: Required<FolderLoggerOptions>) {
    super();
    if (typeof saveDir !== 'string') {
      throw new TypeError(`${call}: saveDir must be the path of a folder, received ${describe(saveDir)}.`);
    }
    this.folder = expandHome(fromFileUrl(saveDir));
    this.name = checkFolderName(call, 'name', name ?? '');
    const isNumber = Number.isSafeInteger(version) && (version as number) >= 0;
    this.chosenVersion =
      version === null || isNumber ? (version ?? undefined) : checkFolderName(call, 'version', version);
    this.ownsVersion = version !== null;
    this.prefix = prefix;
  }

  /**
   * Before a run starts, an automatic version is the next free number, or at a URL 0. It changes if another run
   * has taken that.
   */
  get version(): string | number {
    return (this.chosenVersion ??= isUrl(this.folder) ? 0 : nextVersion(namesIn(this.rootDir)));
  }

  override get saveDir(): string {
    return this.folder;
  }

  override get rootDir(): string {
    return joinLocation(this.folder, this.name);
  }

  override get logDir(): string {
    return this.versionDir;
  }

  /** Whether this is a rank other than 0, where nothing is written. */
  protected get isSilent(): boolean {
    return !this.isStarted && !isRankZero();
  }

  private get versionDir(): string {
    return joinLocation(
      this.rootDir,
      typeof this.version === 'string' ? this.version : `version_${this.version}`,
    );
  }

  /**
   * Makes the folder and checks that it can be written. Making it is what claims a number, so runs that start
   * together never share one. Only a URL gives a promise.
   */
  override setup(): Awaitable<void> {
    const call = this.constructor.name;
    if (isUrl(this.folder)) return this.setupBucket(call);
    try {
      while (!this.ownsVersion) {
        this.ownsVersion = makeFolder(this.versionDir);
        if (!this.ownsVersion) this.chosenVersion = nextVersion(namesIn(this.rootDir));
      }
      makeFolder(this.logDir);
    } catch (cause) {
      const message = `${call}: cannot make a folder in '${this.rootDir}': ${causeOf(cause)}. Choose another saveDir.`;
      throw Object.assign(new MisconfigurationError(message, { cause }), { code: codeOf(cause) });
    }
    void checkLogFolder(call, this.logDir);
    this.isStarted = true;
  }

  /** A bucket has no folders to make, so a number is claimed by the first to write its `hparams.yaml`. */
  private async setupBucket(call: string): Promise<void> {
    await checkLogFolder(call, this.rootDir);
    for (let least = 0; !this.ownsVersion; least = Number(this.chosenVersion) + 1) {
      const names = (await listFolder(this.rootDir)).map(({ name }) => name);
      this.chosenVersion = Math.max(nextVersion(names), least);
      const file = joinLocation(this.logDir, HPARAMS);
      this.ownsVersion = await withStore(`${call}: cannot write`, file, (store) =>
        store.create(file, Buffer.from(formatYaml(this.hparams))),
      );
    }
    this.isStarted = true;
  }

  /** Writes `hparams.yaml` if the last attempt failed. An upload has had its retries. */
  override async save(): Promise<void> {
    if (this.hparamsWriter?.isFailing && !isUrl(this.folder)) await this.saveHyperparams({});
  }

  /** @internal Runs {@link setup} for a logger that is used without a Trainer. */
  protected ensureSetup(): void {
    if (this.isStarted) return;
    if (!isUrl(this.folder)) return void this.setup();
    throw new MisconfigurationError(
      `${this.constructor.name}: at a URL it must be set up before it logs. A Trainer does so after onFitStart. Before that, await logger.setup().`,
    );
  }

  /** Adds `params` to `hparams.yaml`. */
  protected async saveHyperparams(params: unknown): Promise<void> {
    const call = `${this.constructor.name}.logHyperparams`;
    this.hparams = { ...this.hparams, ...plainHyperparams(call, params) };
    if (this.isSilent) return;
    if (!this.isStarted) await this.setup();
    const file = resolveLocation(this.logDir, HPARAMS);
    this.hparamsWriter ??= new BackgroundWriter(file, (texts) => writeAtomically(call, file, texts.at(-1)!));
    this.hparamsWriter.add(formatYaml(this.hparams));
    await this.hparamsWriter.flush();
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

function nextVersion(names: readonly string[]): number {
  const taken = names.map((name) => Number(/^version_(\d{1,15})$/.exec(name)?.[1] ?? -1));
  return taken.reduce((highest, version) => Math.max(highest, version), -1) + 1;
}

function namesIn(folder: string): string[] {
  try {
    return readdirSync(folder);
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return [];
    throw error;
  }
}
