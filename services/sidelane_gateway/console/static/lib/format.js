// Formatting of numbers, timestamps and durations for display.

const DATE_TIME_FORMAT = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "medium",
});

export function formatDateTime(time) {
  return time ? DATE_TIME_FORMAT.format(new Date(time)) : "";
}

export function formatNumber(number) {
  return number.toLocaleString();
}

export function formatDuration(milliseconds) {
  if (milliseconds === undefined || milliseconds === null) return "";
  if (milliseconds < 10) return `${milliseconds.toFixed(1)} ms`;
  if (milliseconds < 1000) return `${Math.round(milliseconds)} ms`;
  if (milliseconds < 120_000) return `${(milliseconds / 1000).toFixed(1)} s`;
  return `${Math.round(milliseconds / 60_000)} min`;
}

export function formatElapsedTime(start, end) {
  return start && end ? formatDuration(Date.parse(end) - Date.parse(start)) : "";
}

/** Formats `time` as the value of a `datetime-local` input. */
export function formatDateTimeLocal(time) {
  const date = new Date(time);
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}
