/* Part of opforge's runtime: checkpoints as files, on POSIX systems. Generated code never includes this itself. */
#ifndef OPF_CHECKPOINT_H
#define OPF_CHECKPOINT_H

#include "opf_load.h"
#include "opf_save.h"
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* Strict C11 hides the flag. */
#ifdef O_CLOEXEC
#define OPF_CLOEXEC O_CLOEXEC
#else
#define OPF_CLOEXEC 0
#endif

enum { OPF_TRANSFER_LIMIT = 1 << 30, OPF_DRAFT_SUFFIX_SIZE = 48, OPF_DRAFT_ATTEMPTS = 1000 };

typedef struct {
  int descriptor, error;
} opf_draft;

static inline int opf_write_draft(void *context, const void *bytes, size_t size) {
  opf_draft *draft = (opf_draft *)context;
  for (size_t done = 0; done < size && !draft->error;) {
    const size_t part = size - done < OPF_TRANSFER_LIMIT ? size - done : (size_t)OPF_TRANSFER_LIMIT;
    const ssize_t written = write(draft->descriptor, (const char *)bytes + done, part);
    draft->error = written < 0 && errno != EINTR ? errno : 0;
    done += written > 0 ? (size_t)written : 0;
  }
  return draft->error;
}

/* Another thread may be saving to the same path, or a killed process may have left its draft. */
static inline opf_draft opf_open_draft(char *name, const char *path, mode_t mode) {
  opf_draft draft = {-1, EEXIST};
  for (int attempt = 0; draft.error == EEXIST && attempt < OPF_DRAFT_ATTEMPTS; attempt++) {
    snprintf(name, strlen(path) + OPF_DRAFT_SUFFIX_SIZE, "%s.%ld-%d.partial", path, (long)getpid(), attempt);
    draft.descriptor = open(name, O_WRONLY | O_CREAT | O_EXCL | OPF_CLOEXEC, mode);
    draft.error = draft.descriptor < 0 ? errno : 0;
  }
  return draft;
}

/* Makes the new name outlast a power cut. If that fails, one of the two checkpoints is still there, and whole. */
static inline void opf_sync_folder(char *path) {
  char *slash = strrchr(path, '/');
  if (slash) {
    slash[1] = 0;
  }
  const int folder = open(slash ? path : ".", O_RDONLY | OPF_CLOEXEC);
  if (folder >= 0) {
    fsync(folder), close(folder);
  }
}

/* Writes beside `path`, and renames that once it is on the disk: a save that fails or is killed leaves the old file.
   `name` is room for the path and OPF_DRAFT_SUFFIX_SIZE more. */
static inline int opf_replace_file(const char *path, char *name,
                                   int (*fill)(opf_draft *draft, const void *what, char *message), const void *what,
                                   char *message) {
  struct stat old;
  const int exists = stat(path, &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    return OPF_REFUSE(OPF_FILE_ERROR, message, "cannot write %s: it is not a plain file", path);
  }
  opf_draft draft = opf_open_draft(name, path, exists ? old.st_mode & 0777 : 0666);
  int status = OPF_FILE_ERROR;
  if (!draft.error) {
    status = fill(&draft, what, message);
    draft.error = !status && fsync(draft.descriptor) ? errno : draft.error;
    draft.error = close(draft.descriptor) && !draft.error ? errno : draft.error;
    draft.error = !status && !draft.error && rename(name, path) ? errno : draft.error;
    if (status || draft.error) {
      unlink(name);
    } else {
      opf_sync_folder(name);
    }
  }
  return draft.error ? OPF_REFUSE(OPF_FILE_ERROR, message, "cannot write %s: %s", path, strerror(draft.error)) : status;
}

typedef struct {
  const opf_tensor_info *list;
  size_t count;
  unsigned which;
} opf_saved_tensors;

static inline int opf_fill_with_tensors(opf_draft *draft, const void *what, char *message) {
  const opf_saved_tensors *saved = (const opf_saved_tensors *)what;
  return opf_save_to(opf_write_draft, draft, saved->list, saved->count, saved->which, message);
}

/* The old file stays until the new one is whole. */
static inline int opf_save(const char *path, const opf_tensor_info *list, size_t count, unsigned which, char *message) {
  if (!path) {
    return OPF_REFUSE(OPF_NULL_POINTER, message, "the path is a null pointer");
  }
  char *name = (char *)malloc(strlen(path) + OPF_DRAFT_SUFFIX_SIZE);
  if (!name) {
    return OPF_REFUSE(OPF_NO_MEMORY, message, "%s", opf_status_text(OPF_NO_MEMORY));
  }
  const opf_saved_tensors saved = {list, count, which};
  const int status = opf_replace_file(path, name, opf_fill_with_tensors, &saved, message);
  free(name);
  return status;
}

/* Reads on from `*done` up to `size`, or to the end of the file. Returns 0 or an errno. */
static inline int opf_read_up_to(int descriptor, char *bytes, size_t *done, size_t size) {
  while (*done < size) {
    const size_t part = size - *done < OPF_TRANSFER_LIMIT ? size - *done : (size_t)OPF_TRANSFER_LIMIT;
    const ssize_t got = read(descriptor, bytes + *done, part);
    if (got == 0 || (got < 0 && errno != EINTR)) {
      return got < 0 ? errno : 0;
    }
    *done += got > 0 ? (size_t)got : 0;
  }
  return 0;
}

static inline int opf_load_open(int descriptor, const opf_tensor_info *list, size_t count, unsigned which,
                                char *message) {
  struct stat file;
  if (fstat(descriptor, &file) || !S_ISREG(file.st_mode)) {
    return OPF_REFUSE(OPF_FILE_ERROR, message, "it is not a plain file");
  }
  char start[8] = {0};
  size_t size = 0;
  int error = opf_read_up_to(descriptor, start, &size, sizeof start);
  if (!error && !opf_header_length(start, (uint64_t)file.st_size, message)) {
    return OPF_BAD_CHECKPOINT;
  }
  char *bytes = !error && (uint64_t)file.st_size < SIZE_MAX / 2 ? (char *)malloc((size_t)file.st_size) : NULL;
  if (bytes) {
    error = opf_read_up_to(descriptor, (char *)memcpy(bytes, start, sizeof start), &size, (size_t)file.st_size);
  } else if (!error) {
    return OPF_REFUSE(OPF_NO_MEMORY, message, "%s", opf_status_text(OPF_NO_MEMORY));
  }
  const int status = error ? OPF_REFUSE(OPF_FILE_ERROR, message, "%s", strerror(error))
                           : opf_load_from(bytes, size, list, count, which, message);
  free(bytes);
  return status;
}

/* The whole file is read and checked first, so after a refusal every tensor is as it was. */
static inline int opf_load(const char *path, const opf_tensor_info *list, size_t count, unsigned which, char *message) {
  if (!path) {
    return OPF_REFUSE(OPF_NULL_POINTER, message, "the path is a null pointer");
  }
  const int descriptor = open(path, O_RDONLY | O_NONBLOCK | OPF_CLOEXEC);
  if (descriptor < 0) {
    return OPF_REFUSE(OPF_FILE_ERROR, message, "cannot read %s: %s", path, strerror(errno));
  }
  char cause[OPF_MESSAGE_SIZE];
  const int status = opf_load_open(descriptor, list, count, which, cause);
  close(descriptor);
  /* The end of a long path says the most, and the cause must not be cut off. */
  const size_t length = strlen(path);
  const size_t skipped = length > 160 ? length - 160 : 0;
  return OPF_REFUSE(status, message, "%s%s: %.340s", skipped ? "..." : "", path + skipped, cause);
}

#endif
