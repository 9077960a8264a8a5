// Times on the hospital's clock, if the model has a zone, and otherwise on the browser's.

const DAY_MS = 86_400_000;
let timeZone;

export const setZone = (name) => (timeZone = name ?? undefined);

const isElsewhere = () => timeZone && timeZone !== Intl.DateTimeFormat().resolvedOptions().timeZone;

const DATE_AND_TIME = { day: "numeric", month: "short", year: "numeric", minute: "2-digit" };

/** It names the zone only where that is not the reader's own. */
export const when = (time) =>
  new Date(time).toLocaleString(undefined, {
    ...{ ...DATE_AND_TIME, hour: "numeric", timeZone },
    timeZoneName: isElsewhere() ? "short" : undefined,
  });

/** The hour alone, if that cannot be mistaken for another day's. */
export function briefly(time, now) {
  if (Math.abs(now - Date.parse(time)) > DAY_MS / 2) return when(time);
  const timeZoneName = isElsewhere() ? "short" : undefined;
  const options = { hour: "numeric", minute: "2-digit", timeZone, timeZoneName };
  return new Date(time).toLocaleTimeString(undefined, options);
}

/** For paper, which may be read anywhere. */
export const withOffset = (time) =>
  new Date(time).toLocaleString("en-GB", {
    ...{ ...DATE_AND_TIME, hour: "2-digit", timeZone },
    timeZoneName: "shortOffset",
  });

/** As a time field holds it: to the minute. Swedish writes a time as ISO 8601 does. */
export function localTime(time) {
  const [day, hour] = new Date(time).toLocaleString("sv", { timeZone }).split(" ");
  return `${day.padStart(10, "0")}T${hour.slice(0, 5)}`;
}

/** The reverse, in milliseconds, or NaN. An hour that happens twice is the later one. */
export function instantOf(field) {
  const wall = /^\d{4}-/.test(field) ? Date.parse(`${field}Z`) : NaN;
  if (Number.isNaN(wall)) return NaN;
  const [before, after] = [-DAY_MS, DAY_MS].map(
    (shift) => wall - (Date.parse(`${localTime(wall + shift)}Z`) - (wall + shift)),
  );
  return field.startsWith(localTime(after)) ? after : before;
}
