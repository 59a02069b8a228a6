// A container's CPU quota, read from copies of the kernel's files.
import { mkdirSync, writeFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import path from 'node:path';
import { availableCores, cpuQuota } from '#lib/process/cores';
import { useScratch } from '../support/scratch';

const scratch = useScratch();

function machine(files: Record<string, string>): string {
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(path.dirname(scratch(name)), { recursive: true });
    writeFileSync(scratch(name), `${text}\n`);
  }
  return scratch();
}

const v2 = (group: string) => ({
  'proc/self/cgroup': `0::${group}`,
  'proc/self/mountinfo':
    '22 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 22 0:26 / /sys/fs/cgroup ro shared:4 - cgroup2 cgroup rw',
});

const v1 = (quota: number) => ({
  'proc/self/cgroup': '4:cpuset:/docker/ab\n3:cpu,cpuacct:/docker/ab\n0::/',
  'proc/self/mountinfo': '31 22 0:27 /docker/ab /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct',
  'sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us': String(quota),
  'sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us': '100000',
});

test.each<[string, Record<string, string>, number]>([
  ['cgroup v2 in a namespace', { ...v2('/'), 'sys/fs/cgroup/cpu.max': '250000 100000' }, 2.5],
  ['cgroup v2 with no limit', { ...v2('/'), 'sys/fs/cgroup/cpu.max': 'max 100000' }, Infinity],
  [
    'a pod whose limit is below its container’s',
    {
      ...v2('/pod/app'),
      'sys/fs/cgroup/pod/cpu.max': '50000 50000',
      'sys/fs/cgroup/pod/app/cpu.max': '400000 100000',
    },
    1,
  ],
  ['cgroup v1', v1(300_000), 3],
  ['cgroup v1 with no limit', v1(-1), Infinity],
  ['a machine with no such files', {}, Infinity],
])('the quota of %s', (_, files, quota) => {
  expect(cpuQuota(machine(files))).toBe(quota);
});

test.each([
  [50_000, 1],
  [190_000, 1],
  [1e9, availableParallelism()],
])('a quota of %d in 100,000 gives %d whole cores', (quota, cores) => {
  expect(availableCores(machine(v1(quota)))).toBe(cores);
});
