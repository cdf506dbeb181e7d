/* Checkpoints: the format, what is refused, and what a failed save leaves. */
#include "opf_checkpoint.h"
#include "run_suite.h"
#include <dirent.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <zlib.h>

enum { COUNT = 6, ROOM = 2048 };

typedef struct {
  int64_t step;
  float w[6], moment[6];
  uint8_t flags[3], unused[5];
} values;

static const values saved = {41, {1, 2, 3, 4, 5, 6}, {-1, -2, -3, -4, -5, -6}, {1, 0, 1}, {0}};
static const values blank;
static values memory;
static opf_tensor_info list[COUNT];
static char message[OPF_MESSAGE_SIZE];
static char folder[] = "out/tests/checkpoint-XXXXXX";
static char path[64];
static struct {
  unsigned char bytes[ROOM];
  size_t size;
} file;

static int append(void *context, const void *bytes, size_t size) {
  (void)context;
  memcpy(file.bytes + file.size, bytes, size);
  file.size += size;
  return 0;
}

static void set_up(void) {
  list[0] = (opf_tensor_info){"é \"\\\n", OPF_ROLE_STATE, OPF_DTYPE_BOOL, 1, {3}, .data = memory.flags};
  list[1] = (opf_tensor_info){"w", OPF_ROLE_PARAM, OPF_DTYPE_F32, 2, {2, 3}, .data = memory.w};
  list[2] = (opf_tensor_info){"empty", OPF_ROLE_CONST, OPF_DTYPE_F16, 2, {4, 0}, .data = NULL};
  list[3] = (opf_tensor_info){"x", OPF_ROLE_INPUT, OPF_DTYPE_F32, 1, {9}, .data = NULL};
  list[4] =
      (opf_tensor_info){"optimizer.w.moment", OPF_ROLE_OPTIMIZER, OPF_DTYPE_F32, 2, {2, 3}, .data = memory.moment};
  list[5] = (opf_tensor_info){"control.step", OPF_ROLE_CONTROL, OPF_DTYPE_I64, 0, {0}, .data = &memory.step};
  memory = saved;
  ck_assert_int_eq(opf_save_to(append, NULL, list, COUNT, OPF_CHECKPOINT, message), OPF_OK);
  memory = blank;
  ck_assert(mkdtemp(folder));
  snprintf(path, sizeof path, "%s/a.safetensors", folder);
}

/* Returns how many files there were. */
static int empty_folder(void) {
  DIR *listing = opendir(folder);
  const int descriptor = listing ? dirfd(listing) : -1;
  int count = 0;
  for (const struct dirent *entry = NULL; descriptor >= 0 && (entry = readdir(listing));) {
    count += unlinkat(descriptor, entry->d_name, 0) == 0;
  }
  ck_assert(listing && closedir(listing) == 0);
  return count;
}

static void tear_down(void) {
  empty_folder();
  ck_assert_int_eq(rmdir(folder), 0);
}

static int holds(const values *wanted) {
  return memcmp((const char *)&memory, (const char *)wanted, sizeof memory) == 0;
}

/* From a copy of the exact size, so that the sanitizer sees a read past its end. */
static int load(size_t count, unsigned which) {
  void *copy = memcpy(malloc(file.size + !file.size), file.bytes, file.size);
  const int status = opf_load_from(copy, file.size, list, count, which, message);
  free(copy);
  return status;
}

static void assert_refused(size_t count, unsigned which, const char *words) {
  ck_assert_int_eq(load(count, which), OPF_BAD_CHECKPOINT);
  ck_assert_msg(strstr(message, words), "'%s' lacks '%s'", message, words);
  ck_assert(holds(&blank));
}

static void write_by_hand(const char *header, size_t data_size) {
  const uint64_t length = strlen(header);
  file.size = 0;
  append(NULL, &length, 8), append(NULL, header, length), append(NULL, saved.w, data_size);
}

START_TEST(the_format_is_safetensors_with_the_checksums_of_zlib) {
  file.size = 0, memory = saved;
  ck_assert_int_eq(opf_save_to(append, NULL, list, COUNT, OPF_MODEL, NULL), OPF_OK);
  char wanted[ROOM];
  const size_t length = (size_t)snprintf(
      wanted, sizeof wanted,
      "{\"__metadata__\":{\"format\":\"pt\",\"opforge\":\"1\",\"opforge.crc32.é \\u0022\\u005c\\u000a\":\"%08lx\","
      "\"opforge.crc32.w\":\"%08lx\",\"opforge.crc32.empty\":\"00000000\"},"
      "\"w\":{\"dtype\":\"F32\",\"shape\":[2, 3],\"data_offsets\":[0,24]},"
      "\"empty\":{\"dtype\":\"F16\",\"shape\":[4, 0],\"data_offsets\":[24,24]},"
      "\"é \\u0022\\u005c\\u000a\":{\"dtype\":\"BOOL\",\"shape\":[3],\"data_offsets\":[24,27]}}",
      crc32(0, saved.flags, 3), crc32(0, (const Bytef *)saved.w, 24));
  const uint64_t padded = (length + 7) / 8 * 8;
  ck_assert_int_eq(file.size, 8 + padded + 27);
  ck_assert_mem_eq(file.bytes, &padded, 8);
  ck_assert_mem_eq(file.bytes + 8, wanted, length);
  ck_assert_mem_eq(file.bytes + 8 + padded, saved.w, 24);
}
END_TEST

START_TEST(a_load_takes_the_roles_that_are_asked_for) {
  ck_assert(load(COUNT, OPF_ROLE_PARAM) == OPF_OK && memory.w[5] == 6 && memory.flags[0] == 0 && memory.step == 0);
  ck_assert(load(4, OPF_CHECKPOINT) == OPF_OK && memory.flags[0] == 1 && memory.moment[0] == 0);
  ck_assert(load(COUNT, OPF_CHECKPOINT) == OPF_OK && holds(&saved));
}
END_TEST

START_TEST(a_mismatch_is_refused_by_name) {
  list[4].shape[0] = 3, list[4].shape[1] = 2;
  assert_refused(COUNT, OPF_CHECKPOINT, "'optimizer.w.moment' is F32[2, 3] in the file, but should be F32[3, 2]");
  list[1].type = OPF_DTYPE_I32;
  assert_refused(COUNT, OPF_MODEL, "'w' is F32[2, 3] in the file, but should be I32[2, 3]");
  list[1].name = "v";
  assert_refused(COUNT, OPF_MODEL, "lacks the tensor 'v'");
  assert_refused(1, OPF_MODEL, "has a tensor 'empty' that is not expected");
  ck_assert(load(1, OPF_MODEL | OPF_IGNORE_OTHERS) == OPF_OK && memory.flags[2] == 1);
}
END_TEST

START_TEST(damage_is_refused_by_name) {
  file.bytes[file.size - 4] ^= 1;
  assert_refused(COUNT, OPF_CHECKPOINT, "'optimizer.w.moment' is damaged");
  file.bytes[file.size - 4] ^= 1, file.size++;
  assert_refused(COUNT, OPF_CHECKPOINT, "goes on after its last tensor");
  file.size -= 30;
  assert_refused(COUNT, OPF_CHECKPOINT, "'w' is cut short");
  while (file.size-- > 0) {
    assert_refused(COUNT, OPF_CHECKPOINT, "cut short");
  }
}
END_TEST

START_TEST(no_flipped_bit_gives_wrong_values) {
  for (size_t bit = 0; bit < 8 * file.size; bit++) {
    file.bytes[bit / 8] ^= 1 << bit % 8, memory = blank;
    if (!holds(load(COUNT, OPF_CHECKPOINT) == OPF_OK ? &saved : &blank)) {
      ck_abort_msg("bit %zu: %s", bit, message);
    }
    file.bytes[bit / 8] ^= 1 << bit % 8;
  }
}
END_TEST

#define W_AT(offsets) "\"w\":{\"dtype\":\"F32\",\"shape\":[2,3],\"data_offsets\":" offsets "}"

static const struct {
  const char *header, *words;
} faulty[] = {
    {"{" W_AT("[0,24]") "," W_AT("[0,24]") "}", "'w' twice"},
    {"{" W_AT("[4,28]") "}", "'w' has the wrong offsets"},
    {"{" W_AT("[0,20]") "}", "'w' has the wrong offsets"},
    {"{" W_AT("[0,24]") ",\"optimizer.a\":{\"dtype\":\"U8\",\"shape\":[4],\"data_offsets\":[20,24]}}", "wrong offsets"},
    {"{" W_AT("[0,18446744073709551640]") "}", "in or after 'w'"},
    {"{" W_AT("[0,-24]") "}", "in or after 'w'"},
    {"{" W_AT("[0,24,24]") "}", "in or after 'w'"},
    {"{" W_AT("[0,24]") ",}", "in or after 'w'"},
    {"{" W_AT("[0,24]") "}}", "damaged at byte"},
    {"{\"w\":{\"shape\":[2,3],\"data_offsets\":[0,24]}}", "in or after 'w'"},
    {"{\"w\":{\"dtype\":\"F32\",\"shape\":[1,1,1,1,1,1,1,1,2,3],\"data_offsets\":[0,24]}}", "1, ...] in the file"},
    {"{\"w\\u0000\":{\"dtype\":\"F32\",\"shape\":[2,3],\"data_offsets\":[0,24]}}", "lacks the tensor 'w'"},
    {"{\"w\":{\"more\":[[[[[[", "in or after 'w'"},
    {"{\"\\ud83d", "damaged at byte"},
    {"{\"\\", "damaged at byte"},
    {"{}", "lacks the tensor 'w'"},
    {"{\"__metadata__\":{\"opforge\":\"2\"}," W_AT("[0,24]") "}", "version 2"},
};

START_TEST(a_faulty_header_is_refused) {
  write_by_hand(faulty[_i].header, 24);
  assert_refused(COUNT, OPF_ROLE_PARAM, faulty[_i].words);
}
END_TEST

START_TEST(other_writers_may_spell_a_header_their_way) {
  list[1].name = "é/€😀";
  write_by_hand(
      "{ \"\\u00E9\\/\\u20ac\\ud83d\\ude00\" : {\"data_offsets\": [0, 24], \"note\": [{\"a]\": -1e3}, null],\n"
      "\"shape\": [2, 3], \"dtype\": \"F32\"}, \"__metadata__\": null}  ",
      24);
  ck_assert(load(COUNT, OPF_ROLE_PARAM) == OPF_OK && memory.w[5] == 6);
}
END_TEST

START_TEST(a_bad_list_or_path_saves_nothing) {
  ck_assert(opf_save(path, list, COUNT, OPF_ROLE_INPUT, message) == OPF_NULL_POINTER && strstr(message, "'x'"));
  ck_assert_int_eq(opf_save(path, list, COUNT, 0, message), OPF_BAD_CHECKPOINT);
  ck_assert_int_eq(opf_save(folder, list, COUNT, OPF_MODEL, message), OPF_FILE_ERROR);
  ck_assert_int_eq(opf_load(folder, list, COUNT, OPF_MODEL, message), OPF_FILE_ERROR);
  ck_assert(opf_load(path, list, COUNT, OPF_MODEL, message) == OPF_FILE_ERROR && strstr(message, path));
  list[0].name = "w";
  ck_assert(opf_save(path, list, COUNT, OPF_MODEL, message) == OPF_BAD_CHECKPOINT && strstr(message, "'w'"));
  list[0].shape[0] = -1;
  ck_assert_int_eq(opf_save(path, list, COUNT, OPF_MODEL, message), OPF_BAD_SIZE);
  ck_assert_int_eq(empty_folder(), 0);
}
END_TEST

/* A limit on the size of files stops the save: with a signal that kills it, or else with an error. */
static int save_within(size_t bytes, int is_killed) {
  const pid_t child = fork();
  if (child == 0) {
    signal(SIGXFSZ, is_killed ? SIG_DFL : SIG_IGN);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}), setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, bytes});
    _exit(opf_save(path, list, COUNT, OPF_CHECKPOINT, NULL));
  }
  int ending = 0;
  ck_assert_int_eq(waitpid(child, &ending, 0), child);
  return WIFSIGNALED(ending) ? -WTERMSIG(ending) : WEXITSTATUS(ending);
}

START_TEST(a_save_that_is_stopped_leaves_the_old_checkpoint) {
  memory = saved;
  ck_assert(opf_save(path, list, COUNT, OPF_CHECKPOINT, message) == OPF_OK && chmod(path, 0600) == 0);
  const size_t limits[] = {0, 100, file.size - 1};
  for (int i = 0; i < 3; i++) {
    memory = blank;
    ck_assert_int_eq(save_within(limits[i], _i), _i ? -SIGXFSZ : OPF_FILE_ERROR);
    ck_assert(opf_load(path, list, COUNT, OPF_CHECKPOINT, message) == OPF_OK && holds(&saved));
  }
  memory = blank;
  ck_assert_int_eq(save_within(file.size, _i), OPF_OK);
  memory = saved;
  ck_assert(opf_load(path, list, COUNT, OPF_CHECKPOINT, message) == OPF_OK && holds(&blank));
  struct stat status;
  ck_assert(stat(path, &status) == 0 && (status.st_mode & 0777) == 0600);
  ck_assert_int_eq(empty_folder(), _i ? 4 : 1);
}
END_TEST

int main(void) {
  TCase *tests = tcase_create("files");
  tcase_add_checked_fixture(tests, set_up, tear_down);
  tcase_add_test(tests, the_format_is_safetensors_with_the_checksums_of_zlib);
  tcase_add_test(tests, a_load_takes_the_roles_that_are_asked_for);
  tcase_add_test(tests, a_mismatch_is_refused_by_name);
  tcase_add_test(tests, damage_is_refused_by_name);
  tcase_add_test(tests, no_flipped_bit_gives_wrong_values);
  tcase_add_loop_test(tests, a_faulty_header_is_refused, 0, sizeof faulty / sizeof *faulty);
  tcase_add_test(tests, other_writers_may_spell_a_header_their_way);
  tcase_add_test(tests, a_bad_list_or_path_saves_nothing);
  tcase_add_loop_test(tests, a_save_that_is_stopped_leaves_the_old_checkpoint, 0, 2);
  return run_suite("checkpoints", tests);
}
