// The wheels that libtorch and XLA's CPU plugin come from, and which of their files are kept.
import path from 'node:path';
import { isReadable } from '../files';
import { inspectLibtorch, type Flavour } from '../libtorch';
import { cpuPluginPaths, cpuPluginVersion } from '../pjrt-plugins';
import type { Arch } from '../platform';

/** A wheel for Python 3.11, with the SHA-256 of its build for each architecture that has one. */
export interface Wheel {
  requirement: string;
  x64: string;
  arm64?: string;
}

/** What to fetch for one flavour of libtorch, or for XLA. */
export interface Distribution {
  /** What messages call it. */
  name: string;
  /** Whether `folder` holds it. */
  isIn: (folder: string) => boolean;
  wheels: Wheel[];
  /** Whose wheels to fetch. By default, this machine's. */
  arch?: Arch;
  /** Whether to unpack the file with this path in a wheel. */
  keeps: (file: string) => boolean;
  /** The disk space that the downloads and the unpacked files take together. */
  peakBytes: number;
}

/** PyTorch's Linux wheel is a CUDA build, so even its CPU library links two of NVIDIA's. */
const cpuWheels: Wheel[] = [
  {
    requirement: 'torch==2.14.1',
    x64: '305a61f61f35f128579f299c5bd33d475f6a01c6307336139632e30856c4854d',
    arm64: 'ef1276fd07adb8d463ac402a24ea7482e45c9a42df8ebdac211aa757779200ba',
  },
  {
    requirement: 'nvidia-cuda-cupti==13.0.85',
    x64: '4eb01c08e859bf924d222250d2e8f8b8ff6d3db4721288cf35d14252a4d933c8',
    arm64: '796bd679890ee55fb14a94629b698b6db54bcfd833d391d5e94017dd9d7d3151',
  },
  {
    requirement: 'nvidia-cuda-runtime==13.0.96',
    x64: '7f82250d7782aa23b6cfe765ecc7db554bd3c2870c43f3d1821f1d18aebf0548',
    arm64: 'ef9bcbe90493a2b9d810e43d249adb3d02e98dd30200d86607d8d02687c43f55',
  },
];

/** The rest of what PyTorch depends on, and `crt` and `cccl`, whose headers CUDA's own include. */
const cudaWheels: Wheel[] = [
  {
    requirement: 'nvidia-cublas==13.1.1.3',
    x64: '37936a16db8fe4ac1f065c2139360608a543a09275cb1a1af612e08cfa065436',
    arm64: 'b7a210458267ac818974c53038fbec2e969d5c99f305ab15c72522fa9f001dd5',
  },
  {
    requirement: 'nvidia-cuda-cccl==13.0.85',
    x64: 'e0da7ad981f3a8aff08241b5bfc1af868742a63e2762f53a5171c492ef242649',
    arm64: '6f0203e29fed809ee2b7fe9b1344df66ecab990c37d6a2e0e189b26d6c97ed7c',
  },
  {
    requirement: 'nvidia-cuda-crt==13.0.88',
    x64: '2c8043c7c9e02492716426e9919fc78d2c5b3b2a7a768a88e952676b08aa55a4',
    arm64: 'ee2ea2a97073e02ee62bb27841f437332be2c248e3eac013df07997ada39c003',
  },
  {
    requirement: 'nvidia-cuda-nvrtc==13.0.88',
    x64: 'ad9b6d2ead2435f11cbb6868809d2adeeee302e9bb94bcf0539c7a40d80e8575',
    arm64: 'd27f20a0ca67a4bb34268a5e951033496c5b74870b868bacd046b1b8e0c3267b',
  },
  {
    requirement: 'nvidia-cudnn-cu13==9.24.0.43',
    x64: '71f181cd810e90f9b6023b01186fe82d13d65f0ec098581ee201d39fad769e4b',
    arm64: 'a6812a554a1ff0413e9c52b84c26c050380649ab9615f9c16bded368ce9f421f',
  },
  {
    requirement: 'nvidia-cufft==12.0.0.61',
    x64: '6c44f692dce8fd5ffd3e3df134b6cdb9c2f72d99cf40b62c32dde45eea9ddad3',
    arm64: '2708c852ef8cd89d1d2068bdbece0aa188813a0c934db3779b9b1faa8442e5f5',
  },
  {
    requirement: 'nvidia-cufile==1.15.1.6',
    x64: '08a3ecefae5a01c7f5117351c64f17c7c62efa5fffdbe24fc7d298da19cd0b44',
    arm64: 'bdc0deedc61f548bddf7733bdc216456c2fdb101d020e1ab4b88d232d5e2f6d1',
  },
  {
    requirement: 'nvidia-curand==10.4.0.35',
    x64: '1aee33a5da6e1db083fe2b90082def8915f30f3248d5896bcec36a579d941bfc',
    arm64: '133df5a7509c3e292aaa2b477afd0194f06ce4ea24d714d616ff36439cee349a',
  },
  {
    requirement: 'nvidia-cusolver==12.0.4.66',
    x64: '0a759da5dea5c0ea10fd307de75cdeb59e7ea4fcb8add0924859b944babf1112',
    arm64: '02c2457eaa9e39de20f880f4bd8820e6a1cfb9f9a34f820eb12a155aa5bc92d2',
  },
  {
    requirement: 'nvidia-cusparse==12.6.3.3',
    x64: '2b3c89c88d01ee0e477cb7f82ef60a11a4bcd57b6b87c33f789350b59759360b',
    arm64: '80bcc4662f23f1054ee334a15c72b8940402975e0eab63178fc7e670aa59472c',
  },
  {
    requirement: 'nvidia-cusparselt-cu13==0.8.1',
    x64: '786ce87568c303fadb5afcc7102d454cd3040d75f6f8626f5db460d1871f4dd0',
    arm64: '4dca476c50bf4780d46cd0bfbd82e2bc10a08e4fef7950917ce8d7578d22a23f',
  },
  {
    requirement: 'nvidia-nccl-cu13==2.30.7',
    x64: 'cefa7fdb9710efd0f39c5f1be1d61ff6fc9a996c451265bd7fbdcf9455ed4b50',
    arm64: 'ca786ffa5a647c75d4d1f5cc72a6c4f537947e2ba8823d7c8aaf768e7a7b9f77',
  },
  {
    requirement: 'nvidia-nvjitlink==13.5.79',
    x64: 'a5921ccc7a3b110952e60bfac6b4886d296f526d51c07beeef7e51113651dcf0',
    arm64: '65e301e7ebdad11a93179582067b56fda847f6c180471d2078817ecd6c7fbfe9',
  },
  {
    requirement: 'nvidia-nvshmem-cu13==3.4.5',
    x64: '290f0a2ee94c9f3687a02502f3b9299a9f9fe826e6d0287ee18482e78d495b80',
    arm64: '6dc2a197f38e5d0376ad52cd1a2a3617d3cdc150fd5966f4aee9bcebb1d68fe9',
  },
];

const commonFiles = [
  /^torch\/include\//,
  /^torchgen\/packaged\/ATen\/native\/native_functions\.yaml$/,
  /^[^/]+\.dist-info\/licen[sc]e/i,
];

const cpuFiles = [
  ...commonFiles,
  /^torch\/lib\/lib(torch_cpu|c10|gomp|gfortran|arm_compute\w*|nvpl_\w+)\.so[.\d]*$/,
  /^nvidia\/\w+\/lib\/lib(cudart|cupti)\.so[.\d]*$/,
];

const cudaFiles = [
  ...commonFiles,
  /^torch\/lib\/(?!libtorch_python|libshm)[^/]+\.so[.\d]*$/,
  /^nvidia\/\w+\/(include\/|lib\/[^/]+\.so[.\d]*$|licen[sc]e)/i,
];

const libtorch = {
  name: 'libtorch',
  isIn: (folder: string) => inspectLibtorch(path.join(folder, 'torch'), 'cache') !== undefined,
};

/** The pinned libtorch, by flavour. */
export const distributions: Record<Flavour, Distribution> = {
  cpu: {
    ...libtorch,
    wheels: cpuWheels,
    keeps: (file) => cpuFiles.some((kept) => kept.test(file)),
    peakBytes: 1.3e9,
  },
  cuda: {
    ...libtorch,
    wheels: [...cpuWheels, ...cudaWheels],
    keeps: (file) => cudaFiles.some((kept) => kept.test(file)),
    peakBytes: 7e9,
  },
};

/** OpenXLA's CPU plugin, with PJRT's header. */
export const cpuPlugin: Distribution = {
  name: "XLA's CPU plugin",
  isIn: (folder) => isReadable(cpuPluginPaths(folder).library),
  wheels: [
    {
      requirement: `xla-cpu-pjrt==${cpuPluginVersion}`,
      x64: '55837b6b7b47daa717f2d9a5a03563ea0ceaa338d06a81a1e2d3f060d960decc',
    },
  ],
  keeps: (file) => /\.(so|h)$/.test(file),
  peakBytes: 0.4e9,
};
