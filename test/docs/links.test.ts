// The manual's links, and the pages that the code names, lead somewhere.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import path from 'node:path';

const root = path.join(__dirname, '../..');
const read = (file: string) => readFileSync(path.join(root, file), 'utf8');

function filesIn(folder: string, name: RegExp): string[] {
  const files = readdirSync(path.join(root, folder), { recursive: true, encoding: 'utf8' });
  return files.filter((file) => name.test(file)).map((file) => path.join(folder, file));
}

/** A page without its blocks of code, in which `#` starts no heading and `](` no link. */
function proseOf(page: string): string {
  return read(page).replace(/^( *)```.*?^\1```$/gms, '');
}

/** The anchors that GitHub gives a page's headings. */
function anchorsOf(page: string): string[] {
  return Array.from(proseOf(page).matchAll(/^#+ (.+)$/gm), ([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\p{L}\d_ -]/gu, '')
      .replaceAll(' ', '-'),
  );
}

/** Where a page's relative links lead, from the repository's root. */
function linksOf(page: string): string[] {
  return Array.from(proseOf(page).matchAll(/\]\((?!\w+:)([^)\s]+)\)/g), ([, target]) =>
    target.startsWith('#') ? page + target : path.join(path.dirname(page), target),
  );
}

function isBroken(link: string): boolean {
  const [file, anchor] = link.split('#');
  return !existsSync(path.join(root, file)) || (anchor !== undefined && !anchorsOf(file).includes(anchor));
}

const manual = filesIn('docs', /\.md$/);

test.each(['README.md', 'examples/README.md', 'prebuilds/README.md', ...manual])(
  'the links of %s resolve',
  (page) => {
    expect(linksOf(page).filter(isBroken)).toEqual([]);
  },
);

test('the package ships every file that its pages link to', () => {
  const { files } = JSON.parse(read('package.json')) as { files: string[] };
  const shipped = ['README.md', 'LICENSE', ...files];
  const targets = ['README.md', 'examples/README.md', ...manual].flatMap(linksOf);
  expect(targets.filter((link) => !shipped.includes(link.split(/[/#]/)[0]))).toEqual([]);
});

test.each(['lib', 'native', 'scripts', 'examples'])('the pages that %s names exist', (folder) => {
  const named = filesIn(folder, /(\.(ts|js|cpp|h|sh)|Dockerfile)$/).flatMap(
    (file) => read(file).match(/(?<![\w/])docs\/[\w/-]+\.md(#[\w-]+)?/g) ?? [],
  );
  expect(named.filter(isBroken)).toEqual([]);
});
