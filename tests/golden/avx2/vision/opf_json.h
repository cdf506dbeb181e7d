/* Part of opforge's runtime: reads the JSON of a safetensors header. Generated code may link no library for that. */
#ifndef OPF_JSON_H
#define OPF_JSON_H

#include <stdint.h>
#include <string.h>

/* The text ends in a zero byte, and strings are decoded in place. After a fault, all else does nothing. */
typedef struct {
  char *at;
  int failed;
} opf_json;

static inline char opf_json_peek(opf_json *json) {
  if (json->failed) {
    return 0;
  }
  json->at += strspn(json->at, " \t\r\n");
  return *json->at;
}

static inline int opf_json_take(opf_json *json, char mark) {
  const int is_there = opf_json_peek(json) == mark;
  json->at += is_there;
  return is_there;
}

static inline void opf_json_expect(opf_json *json, char mark) { json->failed |= !opf_json_take(json, mark); }

/* Whether an object or array has another item, when `count` have been read. */
static inline int opf_json_more(opf_json *json, size_t count, char opening, char closing) {
  if (count == 0) {
    opf_json_expect(json, opening);
  }
  if (opf_json_take(json, closing)) {
    return 0;
  }
  if (count > 0) {
    opf_json_expect(json, ',');
  }
  return !json->failed;
}

static inline uint32_t opf_json_hex(opf_json *json) {
  const char *digits = "0123456789abcdef0123456789ABCDEF";
  uint32_t unit = 0;
  for (int place = 0; place < 4 && !json->failed; place++) {
    const char *digit = *json->at ? strchr(digits, *json->at++) : NULL;
    json->failed = !digit;
    unit = unit * 16 + (digit ? (uint32_t)(digit - digits) % 16 : 0);
  }
  return unit;
}

/* What follows a backslash and a `u`, as UTF-8. A zero becomes C0 80, so that it cannot cut a name short. */
static inline char *opf_json_character(opf_json *json, char *out) {
  uint32_t code = opf_json_hex(json);
  if (code >> 10 == 0x36 && strncmp(json->at, "\\u", 2) == 0) {
    json->at += 2;
    const uint32_t low = opf_json_hex(json);
    json->failed |= low >> 10 != 0x37;
    code = 0x10000 + ((code & 0x3ff) << 10) + (low & 0x3ff);
  }
  json->failed |= code >> 11 == 0x1b;
  if (json->failed) {
    return out;
  }
  static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};
  const int more = (code == 0 || code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  *out++ = (char)(leads[more] | code >> 6 * more);
  for (int left = more - 1; left >= 0; left--) {
    *out++ = (char)(0x80 | (code >> 6 * left & 0x3f));
  }
  return out;
}

static inline const char *opf_json_string(opf_json *json) {
  const char *escapes = "\"\\/bfnrt";
  opf_json_expect(json, '"');
  char *const start = json->at;
  char *out = start;
  while (!json->failed && *json->at != '"') {
    const char next = *json->at;
    if ((unsigned char)next < ' ') {
      json->failed = 1;
    } else if (next != '\\') {
      *out++ = *json->at++;
    } else if (json->at[1] == 'u') {
      json->at += 2;
      out = opf_json_character(json, out);
    } else {
      const char *escape = json->at[1] ? strchr(escapes, json->at[1]) : NULL;
      if (!escape) {
        json->failed = 1;
        break;
      }
      json->at += 2;
      *out++ = "\"\\/\b\f\n\r\t"[escape - escapes];
    }
  }
  if (json->failed) {
    return "";
  }
  json->at++;
  *out = 0;
  return start;
}

static inline const char *opf_json_key(opf_json *json) {
  const char *key = opf_json_string(json);
  opf_json_expect(json, ':');
  return key;
}

/* A whole number from 0 to INT64_MAX. */
static inline int64_t opf_json_count(opf_json *json) {
  const char first = opf_json_peek(json);
  json->failed |= first < '0' || first > '9';
  int64_t count = 0;
  for (; !json->failed && *json->at >= '0' && *json->at <= '9'; json->at++) {
    json->failed = count > (INT64_MAX - (*json->at - '0')) / 10;
    count = json->failed ? 0 : count * 10 + (*json->at - '0');
  }
  return count;
}

/* Passes over a value of any kind, and checks only that its strings and brackets close. */
static inline void opf_json_skip(opf_json *json) {
  size_t depth = 0;
  do {
    const char next = opf_json_peek(json);
    const size_t word = strspn(json->at, "+-.0123456789Eaeflnrstu");
    if (next == '"') {
      opf_json_string(json);
    } else if (next == '{' || next == '[') {
      depth++, json->at++;
    } else if (depth > 0 && next && strchr("}],:", next)) {
      depth -= next == '}' || next == ']', json->at++;
    } else {
      json->failed |= word == 0;
      json->at += word;
    }
  } while (depth > 0 && !json->failed);
}

#endif
