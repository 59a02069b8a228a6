// A repository on the Hugging Face Hub, through the cache that Python's clients also use.
//
// `@huggingface/hub` reads the listings. Its own cache writer is not used: that needs a POST and headers that
// read-only mirrors lack, checks no hash, cannot resume, and has one temporary file that two ranks would both write to.
import { existsSync } from 'node:fs';
import { mkdir, readFile, symlink } from 'node:fs/promises';
import path from 'node:path';
import type * as Hub from '@huggingface/hub' with { 'resolution-mode': 'require' };
import { messageOf } from '../common/errors';
import { requirePeer } from '../common/peers';
import { describe } from '../common/values';
import { warn } from '../common/warn';
import { writeAtomically } from '../serialization';
import { checkLocal, expandHome } from '../storage';
import { HttpError } from '../storage/http';
import { isTransient } from '../storage/retry';
import { HubClient, isSet, isWorthRetrying, storedToken } from './hub-client';
import { downloadBlob } from './hub-download';
import { folderListing, type Listing } from './listing';

/** How to reach a repository. `HF_ENDPOINT`, `HF_HUB_OFFLINE` and the proxy variables apply too. */
export interface HubOptions {
  /** A branch, a tag or a commit. Default `'main'`. */
  revision?: string;
  /** By default the standard cache, which `HF_HUB_CACHE` or `HF_HOME` moves. */
  cacheDir?: string | null;
  /** For a private or gated model. By default `HF_TOKEN`, or the one that `hf auth login` stored. */
  token?: string | null;
}

/** Each of these becomes part of a path in the cache. */
const COMMIT = /^[0-9a-f]{40}$/;
const HASH = /^[0-9a-f]{40,64}$/;
const REVISION = /^\w[\w.-]*(\/\w[\w.-]*)*$/;
const FILE_NAME = /^(\w[^/\\]*\/)?\w[^/\\]*$/;

/** How long a busy Hub is waited for when the cache has a copy. */
const CACHED_PATIENCE_MS = 5000;

const LOG_IN = 'For a private or gated model, set HF_TOKEN or run `hf auth login`.';

/** Lists the repository `repo` at one commit. When the Hub cannot be reached, what is cached is used. */
export async function openRepository(
  call: string,
  repo: string,
  options: Required<HubOptions>,
): Promise<Listing> {
  const { revision } = options;
  if (!REVISION.test(revision)) throw new TypeError(`${call}: ${describe(revision)} is not a revision.`);
  const hub = requirePeer<typeof Hub>(call, '@huggingface/hub');
  const cacheDir = expandHome(checkLocal(call, 'cacheDir', options.cacheDir ?? hub.getHFHubCachePath()));
  const folder = path.join(cacheDir, hub.getRepoFolderName({ name: repo, type: 'model' }));
  const hubUrl = process.env.HF_ENDPOINT?.replace(/\/+$/, '') || hub.HUB_URL;
  const client = new HubClient(hubUrl, options.token ?? (await storedToken()));
  const repository = new Repository(call, repo, revision, folder, hub, client);

  const snapshot = await repository.cachedSnapshot();
  const isOffline = isSet('HF_HUB_OFFLINE');
  try {
    if (isOffline) throw new Error('HF_HUB_OFFLINE is set');
    return await repository.list(snapshot !== undefined);
  } catch (cause) {
    const reason = messageOf(cause);
    if (snapshot) {
      if (!isOffline) warn(`${call}: using the cached '${repo}', as the Hub failed: ${reason}`);
      return { ...(await folderListing(snapshot)), cachedBecause: reason };
    }
    const isUnknown = cause instanceof HttpError && !cause.isTransient;
    const problem = isUnknown
      ? `no such model in the cache or on the Hub (${reason}). Check the name. ${LOG_IN}`
      : `it is not in the cache, and the Hub cannot be asked (${reason}).`;
    throw new Error(`${call}: there is no folder '${repo}', and ${problem}`, { cause });
  }
}

/** One revision of a repository, and its `folder` in the cache. */
class Repository {
  constructor(
    private readonly call: string,
    private readonly repo: string,
    private readonly revision: string,
    private readonly folder: string,
    private readonly hub: typeof Hub,
    private readonly client: HubClient,
  ) {}

  /** The folder of the commit that the revision named when it was last fetched. */
  async cachedSnapshot(): Promise<string | undefined> {
    const commit = await this.cachedCommit();
    const snapshot = path.join(this.folder, 'snapshots', commit);
    return COMMIT.test(commit) && existsSync(snapshot) ? snapshot : undefined;
  }

  /** Asks the Hub. With a cached copy to fall back on, a Hub that is silent or absent is asked only once. */
  async list(isCached: boolean): Promise<Listing> {
    const { repo: name, revision, client } = this;
    const fetch = client.fetcher(
      (setback) =>
        isWorthRetrying(setback) &&
        (!isCached || (setback.error instanceof HttpError && setback.elapsedMs < CACHED_PATIENCE_MS)),
    );
    const request = { hubUrl: client.endpoint, fetch, name, revision };
    const { sha, filePaths } = await this.hub.modelInfo({
      ...request,
      additionalFields: ['sha', 'filePaths'],
    });
    if (!COMMIT.test(sha)) throw new Error(`it names the commit ${describe(sha)}`);
    return {
      names: filePaths.filter((file) => FILE_NAME.test(file)),
      fetch: (file) => this.fetch(sha, file),
    };
  }

  private get ref(): string {
    return path.join(this.folder, 'refs', this.revision);
  }

  private async cachedCommit(): Promise<string> {
    return (await readFile(this.ref, 'utf8').catch(() => this.revision)).trim();
  }

  private async fetch(commit: string, name: string): Promise<string> {
    const { call, repo } = this;
    const link = path.join(this.folder, 'snapshots', commit, name);
    try {
      if (!existsSync(link)) await this.download(commit, name, link);
    } catch (cause) {
      const isDenied = cause instanceof HttpError && (cause.status === 401 || cause.status === 403);
      const advice = isDenied
        ? `. ${LOG_IN}`
        : isTransient(cause)
          ? '. Another call goes on from where this one stopped.'
          : '';
      throw new Error(`${call}: cannot download '${name}' of '${repo}': ${messageOf(cause)}${advice}`, {
        cause,
      });
    }
    // Offline use needs the ref, but a cache that is mounted read-only can do without.
    if ((await this.cachedCommit()) !== commit)
      await writeAtomically(call, this.ref, commit).catch(() => undefined);
    return link;
  }

  private async download(commit: string, name: string, link: string): Promise<void> {
    const { repo, client } = this;
    const parts = name.split('/').map(encodeURIComponent);
    const request = { hubUrl: client.endpoint, fetch: client.fetcher(), repo, revision: commit };
    let entry: Hub.ListFileEntry | undefined;
    for await (const listed of this.hub.listFiles({ ...request, path: parts.at(-2) }))
      if (listed.path === name) entry = listed;
    const id = entry?.lfs?.oid ?? entry?.oid ?? '';
    if (!entry || !HASH.test(id)) throw new Error(`the Hub gives no hash for it. ${LOG_IN}`);
    const blob = await downloadBlob(path.join(this.folder, 'blobs'), {
      id,
      size: entry.size,
      request: (start) => client.download([repo, 'resolve', commit, ...parts].join('/'), start),
    });
    await mkdir(path.dirname(link), { recursive: true });
    await symlink(path.relative(path.dirname(link), blob), link).catch((error: unknown) => {
      if (!existsSync(link)) throw error;
    });
  }
}
