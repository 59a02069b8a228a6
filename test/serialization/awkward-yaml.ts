// Values that some reader of YAML takes for something else unless they are written with care.
const words =
  `= << ~ - --- ? : # y N yes Off null None true inf -inf nan .inf .nan e5 1e3 1_000 0o17 017 0x1f 0b1 1:30 1.0
  2024-01-02 (1,2) !tag &a *a |  > %a @a \`a a: a:b a#b ./a.ts#B ../a /a [a] {a} 'a' "a" a\\b é 日本 😀`.split(
    /\s+/,
  );
const spaced = ['', ' ', ' a', 'a ', 'a  b', 'a: b', 'a #b', 'a\tb', 'a\n', '\na\n\nb', 'a b '.repeat(400)];
const codes = [...Array(256).keys(), 0x2028, 0x2029, 0xd800, 0xfeff, 0xfffe, 0xffff];

export const awkwardTexts = [...words, ...spaced, ...codes.map((code) => `a${String.fromCharCode(code)}b`)];
export const awkwardNumbers = [0, -0, 1, -2.5, 1e-7, -1e-7, 1.5e-9, 1e21, 1.25e300, Infinity, -Infinity, NaN];
