// A dataset of images that are sorted into one folder for each class.
import { bindArguments, checkFunction, type Arguments } from '../common/arguments';
import { checkWhole } from '../common/ranges';
import { describe, isArray } from '../common/values';
import { warn } from '../common/warn';
import { Dataset } from '../data/dataset';
import { blankLike } from '../nn/deep-copy';
import type { Layer } from '../nn/module';
import { defineTravel, type PathLike } from '../serialization';
import { checkPath } from '../serialization/input-file';
import { expandHome, joinLocation, listFolder, resolveLocation, statFile } from '../storage';
import type { Tensor } from '../tensor';
import { decodeImage, loadSharp } from './decode';
import { asLayer, type TransformLike } from './transforms/containers';

/** Options of {@link ImageFolder.open}. */
export interface ImageFolderOptions {
  /** What is done to each image, which comes as uint8 `[3, height, width]`. */
  transform?: TransformLike | null;
  /** Reads a file, in place of {@link decodeImage}. */
  loader?: ((file: string) => Tensor | PromiseLike<Tensor>) | null;
  /** Chooses the files, in place of the endings of the formats that `decodeImage` reads. */
  isValidFile?: ((file: string) => boolean) | null;
  /** Accepts a class with no images. Default `false`. */
  allowEmpty?: boolean;
  /** The classes in the order of their labels. Give a validation set those of the training set. Default: sorted. */
  classes?: readonly string[] | null;
}

const CALL = 'ImageFolder.open';
const IMAGE = /\.(jpe?g|jfif|png|webp|gif|tiff?|avif)$/i;
const UNREADABLE_IMAGE = /\.(bmp|hei[cf]|p[bgp]m|jxl|jp2)$/i;

/** Only a link that leads back to its own folder nests this deep. */
const MAX_FOLDER_DEPTH = 32;

/** The sorted names in `folder`, without what is hidden or what macOS adds to an archive. */
async function contentsOf(folder: string): Promise<Record<'files' | 'folders', string[]>> {
  const [files, folders]: string[][] = [[], []];
  for (const { name, isFile } of await listFolder(folder)) {
    if (name.startsWith('.') || name === '__MACOSX') continue;
    // A link is listed as no file, whatever it leads to.
    (isFile || (await statFile(joinLocation(folder, name))) ? files : folders).push(name);
  }
  return { files: files.sort(), folders: folders.sort() };
}

async function* filesBelow(folder: string, depth = 0): AsyncGenerator<string> {
  if (depth > MAX_FOLDER_DEPTH) {
    throw new RangeError(
      `${CALL}: '${folder}' is over ${MAX_FOLDER_DEPTH} folders deep. Look for a link in a circle.`,
    );
  }
  const { files, folders } = await contentsOf(folder);
  for (const name of files) yield joinLocation(folder, name);
  for (const name of folders) yield* filesBelow(joinLocation(folder, name), depth + 1);
}

function warnOfSkipped(files: readonly string[], why: string): void {
  if (files.length > 0) warn(`${CALL}: skipped ${files.length} file(s) ${why}, such as '${files[0]}'.`);
}

/**
 * The images below `root/<class>/`, each with the index of its class. A batch is `[images, labels]`, with int64 labels.
 *
 * @example
 * const transform = new Compose([new RandomResizedCrop(224), new ToTensor()]);
 * const loader = new DataLoader(await ImageFolder.open('photos', { transform }), { batchSize: 32, shuffle: true });
 */
export class ImageFolder extends Dataset<[image: Tensor, label: bigint]> {
  static {
    // A process's first thread must load sharp before its workers do, or their exit unloads libvips under it.
    defineTravel(this, { setState: ({ loader }) => void (loader ?? loadSharp('ImageFolder')) });
  }

  /** What is done to each image. */
  readonly transform: Layer | null;
  private readonly loader: ImageFolderOptions['loader'];

  /** For images that are listed some other way: each of `samples` is a file and an index into `classes`. */
  constructor(
    /** Each image's file and label. */
    readonly samples: readonly (readonly [file: string, label: number])[],
    /** The name of each label. */
    readonly classes: readonly string[],
    options: Pick<ImageFolderOptions, 'transform' | 'loader'> = {},
  ) {
    super();
    const call = 'ImageFolder';
    if (!isArray(samples) || !isArray(classes)) {
      throw new TypeError(
        `${call}: expected samples and classes, received ${describe(samples)}. To read a folder: await ImageFolder.open(root).`,
      );
    }
    const { transform, loader } = bindArguments<typeof options>(call, [options], {
      transform: null,
      loader: null,
    });
    if (loader === null) loadSharp(call);
    else checkFunction(call, 'loader', loader);
    this.transform = transform === null ? null : asLayer(call, transform);
    this.loader = loader;
  }

  /**
   * Lists the images below `root`, a folder or an `s3://` prefix. None is read yet. It skips hidden files, and with a
   * warning images outside every class and formats such as BMP and HEIC.
   */
  static async open<Folder extends ImageFolder>(
    this: new (...args: ConstructorParameters<typeof ImageFolder>) => Folder,
    root: PathLike,
    ...args: Arguments<ImageFolderOptions, ['transform']>
  ): Promise<Folder> {
    const defaults = { transform: null, loader: null, isValidFile: null, allowEmpty: false, classes: null };
    const { transform, loader, isValidFile, allowEmpty, ...given } = bindArguments<ImageFolderOptions>(
      CALL,
      args,
      defaults,
    );
    const isImage = isValidFile ?? ((file: string) => IMAGE.test(file));
    checkFunction(CALL, 'isValidFile', isImage);
    const top = resolveLocation(expandHome(checkPath(CALL, root)));
    const { files, folders } = await contentsOf(top);
    if (folders.length === 0)
      throw new Error(`${CALL}: '${top}' is not a folder that has a folder for each class.`);
    const classes = given.classes ?? folders;
    const samples: [string, number][] = [];
    const unreadable: string[] = [];
    for (const name of folders) {
      const label = classes.indexOf(name);
      if (label < 0)
        throw new Error(`${CALL}: the folder '${name}' is not one of the classes ${describe(classes)}.`);
      const before = samples.length;
      for await (const file of filesBelow(joinLocation(top, name))) {
        if (isImage(file)) samples.push([file, label]);
        else if (!isValidFile && UNREADABLE_IMAGE.test(file)) unreadable.push(file);
      }
      if (samples.length === before && !allowEmpty) {
        throw new Error(
          `${CALL}: the class '${name}' in '${top}' has no JPEG, PNG, WebP, GIF, TIFF or AVIF images.`,
        );
      }
    }
    warnOfSkipped(
      files.map((name) => joinLocation(top, name)).filter((file) => isImage(file)),
      "outside every class's folder",
    );
    warnOfSkipped(unreadable, 'of a format that sharp does not read');
    return new this(samples, [...classes], { transform, loader });
  }

  /** The number of images. */
  get length(): number {
    return this.samples.length;
  }

  /** The label of each class. */
  get classToIdx(): Record<string, number> {
    return Object.fromEntries(this.classes.map((name, label) => [name, label]));
  }

  /** The label of each image. */
  get targets(): number[] {
    return this.samples.map(([, label]) => label);
  }

  /**
   * The same images under another transform, such as one without augmentation for a held-out `Subset`. The copy has
   * a subclass's public fields, and none of its `#private` members.
   */
  withTransform(transform: TransformLike | null): this {
    const layer = transform === null ? null : asLayer('ImageFolder.withTransform', transform);
    return Object.assign(blankLike(this), this, { transform: layer });
  }

  /** Reads and transforms an image. */
  async get(index: number): Promise<[image: Tensor, label: bigint]> {
    const [file, label] = this.samples[checkWhole('ImageFolder.get', 'index', index, 0, this.length - 1)];
    const image = await (this.loader ?? decodeImage)(file);
    return [this.transform?.forward(image) ?? image, BigInt(label)];
  }
}
