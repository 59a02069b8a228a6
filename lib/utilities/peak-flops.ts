// The nominal peaks of common GPUs in floating-point operations a second, on dense matrices.
import { warnOnce } from '../common/warn';
import { backendOf, cuda, getFloat32MatmulPrecision, type Device, type FloatDType } from '../tensor';

/** In 10¹² a second. 16 bits are on tensor cores, and add in float32. */
type Peaks = [float64: number | null, float32: number, tf32: number | null, half: number];

const GPUS: [name: RegExp, peaks: Peaks][] = [
  [/\bH[12]00 NVL\b/, [30, 60, 417.5, 835.5]],
  [/\bH100 PCIe\b/, [25.6, 51.2, 378, 756]],
  [/\bH[12]00\b/, [33.5, 66.9, 494.7, 989.4]],
  [/\bA100\b/, [9.7, 19.5, 156, 312]],
  [/\bL40\b/, [null, 90.5, 90.5, 181]],
  [/\bL4\b/, [null, 30.3, 60, 121]],
  [/\bA40\b/, [null, 37.4, 74.8, 149.7]],
  [/\bRTX 4090$/, [null, 82.6, 82.6, 165.2]],
  [/\bRTX 3090$/, [null, 35.6, 35.6, 71]],
  [/\bT4\b/, [null, 8.1, null, 65]],
  [/\bV100-SXM/, [7.8, 15.7, null, 125]],
  [/\bV100-PCIE/, [7, 14, null, 112]],
];

/** The peak of the GPU with this name for products in `dtype`, if it is known. */
export function peakFlopsOf(name: string, dtype: FloatDType, allowsTf32: boolean): number | null {
  const [float64, float32, tf32, half] = GPUS.find(([pattern]) => pattern.test(name))?.[1] ?? [];
  const peak = { float64, float32: (allowsTf32 && tf32) || float32, float16: half, bfloat16: half }[dtype];
  return peak ? peak * 1e12 : null;
}

/** The peak of `device` for products in `dtype`. A CPU has none, and an unknown GPU draws a warning. */
export function availableFlopsOn(device: Device, dtype: FloatDType): number | null {
  if (!backendOf(device).hasStreams) return null;
  const name = cuda.getDeviceName(device);
  const peak = peakFlopsOf(name, dtype, getFloat32MatmulPrecision() !== 'highest');
  if (!peak)
    warnOnce(
      `ThroughputMonitor: the peak of '${name}' in ${dtype} is not known. To log mfu, pass availableFlops.`,
    );
  return peak;
}
