/* The calls that replacing files safely needs and that Lua's libraries lack. gen/support/system.lua describes them. */
#include <fcntl.h>
#include <lauxlib.h>
#include <lua.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static const int ENDINGS[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
enum { ENDING_COUNT = sizeof ENDINGS / sizeof *ENDINGS };

typedef struct {
  sigset_t mask;
  struct sigaction on_large_file;
} signal_state;

/* Pushes a value for a `<close>` variable. */
static void *new_guard(lua_State *lua, size_t size, lua_CFunction release) {
  void *guard = lua_newuserdatauv(lua, size, 0);
  lua_newtable(lua);
  lua_pushcfunction(lua, release);
  lua_setfield(lua, -2, "__close");
  lua_setmetatable(lua, -2);
  return guard;
}

static int unlock(lua_State *lua) {
  close(*(int *)lua_touserdata(lua, 1));
  return 0;
}

static int lock(lua_State *lua) {
  const char *folder = luaL_checkstring(lua, 1);
  int *descriptor = new_guard(lua, sizeof *descriptor, unlock);
  *descriptor = open(folder, O_RDONLY | O_CLOEXEC);
  if (*descriptor >= 0 && flock(*descriptor, LOCK_EX) == 0) {
    return 1;
  }
  if (*descriptor >= 0) {
    close(*descriptor);
  }
  return 0;
}

static int release_signals(lua_State *lua) {
  const signal_state *before = lua_touserdata(lua, 1);
  sigaction(SIGXFSZ, &before->on_large_file, NULL);
  sigprocmask(SIG_SETMASK, &before->mask, NULL);
  return 0;
}

static int hold_signals(lua_State *lua) {
  signal_state *before = new_guard(lua, sizeof *before, release_signals);
  sigset_t held;
  sigemptyset(&held);
  for (int i = 0; i < ENDING_COUNT; i++) {
    sigaddset(&held, ENDINGS[i]);
  }
  sigprocmask(SIG_BLOCK, &held, &before->mask);
  sigaction(SIGXFSZ, &(struct sigaction){.sa_handler = SIG_IGN}, &before->on_large_file);
  return 1;
}

static int is_interrupted(lua_State *lua) {
  sigset_t pending;
  sigpending(&pending);
  int found = 0;
  for (int i = 0; i < ENDING_COUNT; i++) {
    struct sigaction action;
    sigaction(ENDINGS[i], NULL, &action);
    /* Under nohup, a hang-up waits here too, only to be ignored. */
    found |= sigismember(&pending, ENDINGS[i]) && action.sa_handler != SIG_IGN;
  }
  lua_pushboolean(lua, found);
  return 1;
}

static int end_on_interrupt(lua_State *lua) {
  (void)lua;
  signal(SIGINT, SIG_DFL);
  return 0;
}

static int resolve_path(lua_State *lua) {
  const char *name = luaL_checkstring(lua, 1);
  char resolved[PATH_MAX];
  if (!realpath(name, resolved)) {
    return luaL_fileresult(lua, 0, name);
  }
  lua_pushstring(lua, resolved);
  return 1;
}

static int stand_in(lua_State *lua) {
  const char *name = luaL_checkstring(lua, 1);
  const char *suffix = luaL_checkstring(lua, 2);
  char resolved[PATH_MAX];
  char temporary[PATH_MAX + NAME_MAX];
  struct stat old;
  const int exists = realpath(name, resolved) && stat(resolved, &old) == 0;
  const char *place = exists ? resolved : name;
  const mode_t denied = umask(0);
  umask(denied);
  snprintf(temporary, sizeof temporary, "%s%sXXXXXX", place, suffix);
  const int descriptor = exists && access(place, W_OK) != 0 ? -1 : mkstemp(temporary);
  if (descriptor < 0) {
    return luaL_fileresult(lua, 0, name);
  }
  fchmod(descriptor, exists ? old.st_mode & ACCESSPERMS : DEFFILEMODE & ~denied);
  close(descriptor);
  lua_pushstring(lua, temporary);
  lua_pushstring(lua, place);
  return 2;
}

int luaopen_system_module(lua_State *lua) {
  static const luaL_Reg functions[] = {{"lock", lock},
                                       {"hold_signals", hold_signals},
                                       {"is_interrupted", is_interrupted},
                                       {"end_on_interrupt", end_on_interrupt},
                                       {"resolve_path", resolve_path},
                                       {"stand_in", stand_in},
                                       {NULL, NULL}};
  luaL_newlib(lua, functions);
  return 1;
}
