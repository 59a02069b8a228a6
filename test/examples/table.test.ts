import { writeFileSync } from 'node:fs';
import { readTable } from '../../examples/text-classifier/table';
import { useScratch } from '../support/scratch';

const scratch = useScratch();
const clean = 'text,label\n"Good, café; ""fine""",yes\n"two\nlines",no\n';
const rows = [
  { text: 'Good, café; "fine"', label: 'yes' },
  { text: 'two\nlines', label: 'no' },
];

function read(contents: string | Buffer, encoding?: string) {
  writeFileSync(scratch('table'), contents);
  return readTable(scratch('table'), { textColumn: 'text', labelColumn: 'label', encoding });
}

test.each<[string, string | Buffer]>([
  ['a clean file', clean],
  ['a BOM and CRLF', `\uFEFF${clean.replaceAll('\n', '\r\n')}`],
  ['UTF-16', Buffer.from(`\uFEFF${clean}`, 'utf16le')],
  ['semicolons', 'text;label\n"Good, café; ""fine""";yes\n"two\nlines";no'],
  ['tabs and other columns', 'id\tlabel\ttext\n1\tyes\t"Good, café; ""fine"""\n\tno\t"two\nlines"'],
  [
    'a title, blank rows and header case',
    clean.replace('text,label', 'My "best" table\n\n Text , LABEL,\n,\n'),
  ],
  [
    'JSON Lines',
    `${rows.map(({ text, label }) => JSON.stringify({ Label: label, text })).join('\r\n\r\n')}\n`,
  ],
])('%s gives the same rows', async (_, contents) => {
  expect(await read(contents)).toEqual(rows);
});

test('another encoding is read once it is named', async () => {
  await expect(read(Buffer.from(clean, 'latin1'))).rejects.toThrow('line 2: this is not utf-8');
  expect(await read(Buffer.from(clean, 'latin1'), 'windows-1252')).toEqual(rows);
});

test.each([
  [`${clean}\nfine, really,yes`, "line 6: there are more cells than the header's 2"],
  [`${clean}fine,`, "line 5: 'label' is missing"],
  [`${clean}fine,Yes`, "line 5: the label 'Yes' is 'yes' on line 2"],
  [`${clean}"fine,yes\nbad,no`, 'line 5: a quote is out of place'],
  ['text,Text,label\na,b,c', "line 1: two columns are named 'text'"],
  [`${clean}fine,no.`, "line 5: the label 'no.' is 'no' on line 3"],
  ['[{"text":"a","label":1}]', 'line 1: JSON Lines has one object on each line'],
  ['review,stars\na,1', 'Pass --text-column and --label-column'],
  ['{"text":"a","label":1}\n{"text":', 'line 2: this is not one JSON object'],
])('%j is refused with its line', async (contents, message) => {
  await expect(read(contents)).rejects.toThrow(message);
});
