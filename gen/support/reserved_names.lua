-- Names reserved by C, C++, OpenCL C and their standard headers.
local List = require("gen.support.list")
local split_words = require("pl.stringx").split

local ReservedNames = {}

---Keywords and object-like macros, which are invalid as any identifier, including a struct member.
ReservedNames.WORDS = List.to_set(split_words([[
  alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class
  co_await co_return co_yield compl complex concept const const_cast consteval constexpr constinit continue
  decltype default delete do double dynamic_cast else enum explicit export extern false float for friend goto if
  imaginary inline int long mutable namespace new noexcept noreturn not not_eq nullptr operator or or_eq private
  protected public register reinterpret_cast requires restrict return short signed sizeof static static_assert
  static_cast struct switch template this thread_local throw true try typedef typeid typename typeof typeof_unqual
  union unsigned using virtual void volatile wchar_t while xor xor_eq
  size_t int8_t uint8_t uint16_t int32_t uint32_t int64_t uint64_t
  errno i386 linux math_errhandling stderr stdin stdout unix xdouble sa_handler sa_sigaction
  BUFSIZ EOF INFINITY NAN NULL MAXFLOAT MATH_ERRNO MATH_ERREXCEPT DECIMAL_DIG FLOATRET
  SNAN SNANF SNANL SNANF32 SNANF32X SNANF64 SNANF64X SNANF128
  CHAR_BIT LONG_BIT WORD_BIT CLOCKS_PER_SEC TIME_UTC TIMER_ABSTIME CSIGNAL FD_SETSIZE NFDBITS PIPE_BUF
  L_ctermid L_cuserid L_tmpnam P_tmpdir SEEK_CUR SEEK_DATA SEEK_END SEEK_HOLE SEEK_SET
  WEOF WCONTINUED WEXITED WNOHANG WNOWAIT WSTOPPED WUNTRACED MAX_CANON MAX_INPUT
  EDOM EILSEQ ERANGE EACCES EAGAIN EBADF EBUSY EEXIST EFAULT EINTR EINVAL EIO ENOENT ENOMEM ENOSPC EPERM EPIPE
  MOD_CLKA MOD_CLKB MOD_ESTERROR MOD_FREQUENCY MOD_MAXERROR MOD_MICRO MOD_NANO MOD_OFFSET MOD_STATUS MOD_TAI
  MOD_TIMECONST RENAME_EXCHANGE RENAME_NOREPLACE RENAME_WHITEOUT
  SIGABRT SIGFPE SIGILL SIGINT SIGSEGV SIGTERM SIG_DFL SIG_ERR SIG_IGN
]]))

for _, stem in
  ipairs(split_words([[
  BOOL CHAR SCHAR UCHAR SHRT USHRT LONG ULONG LLONG ULLONG SIZE SSIZE PTRDIFF SIG_ATOMIC WCHAR WINT
  RAND MB_CUR MB_LEN FILENAME FOPEN TMP PATH NAME LINE HOST_NAME
]]))
do
  ReservedNames.WORDS[stem .. "_MAX"], ReservedNames.WORDS[stem .. "_MIN"], ReservedNames.WORDS[stem .. "_WIDTH"] =
    true, true, true
end

---Lua patterns that match further such names.
ReservedNames.PATTERNS = split_words([[
  ^_[_%um] ^_k%l+_mask16$ ^[Oo][Pp][Ff]_ ^M_%u ^M_[12]_%u ^FP_ ^FE_%u ^HUGE_VAL ^EXIT_ ^FLT_ ^L?DBL_ ^LC_%u
  ^U?INT[%w_]*_M[AI][XN]$ ^U?INT[%w_]*_WIDTH$ ^%u+_ENDIAN$ ^BYTE_ORDER$ ^PRI[diouxX][%u%d] ^SCN[dioux][%u%d]
  ^CL_ ^[Cc]blas ^CBLAS_ ^OPENBLAS_ ^PTHREAD ^SCHED_ ^CLOCK_%u ^CPU_SETSIZE$ ^CLONE_%u ^ADJ_%u ^STA_%u
]])

---Names that local variables must not shadow.
ReservedNames.LOCALS = split_words([[
  copysign copysignf fabs fabsf floor floorf fma fmaf memcpy memset rint rintf sqrt sqrtf
  barrier constant get_global_id get_group_id get_local_id get_local_size global half kernel local uchar uint
  ulong ushort read_only write_only read_write generic pipe uniform vec_step
]])

---Patterns that local variables must not match: types, Neon intrinsics, and OpenCL and POSIX macros.
ReservedNames.LOCAL_PATTERNS = split_words([[
  ^u?int%w+_t$ ^float%w+_t$ ^image[123]d.*_t$ ^sampler_t$ ^event_t$ ^v%w+_[%w_]*[fsu]%d+$ ^vload ^vstore ^convert_
  ^cl_ ^cles_ ^%u%u+_%u ^%u%u%u%u
]])

---System headers that a kernel's header must not shadow.
ReservedNames.HEADERS = split_words([[
  alloca arm_bf16 arm_fp16 arm_neon assert ctype endian fcntl features fenv inttypes iso646 limits locale malloc math
  memory mm3dnow mm_malloc openblas_config opforge pthread pthreadpool sched setjmp signal stdalign stdarg stdatomic
  stdbool stddef stdint stdio stdlib stdnoreturn string strings syslimits tgmath threads time uchar unistd wchar
  wctype
]])

---Prefixes that form a C library function or macro name with `_init` or another kernel suffix.
ReservedNames.STEMS = split_words([[
  aio atomic cnd fanotify gnu_get_libc inet6_opt inet6_option inet6_rth inotify mtx obstack res sem
  posix_spawn_file_actions posix_spawnattr pthread_attr pthread_barrier pthread_barrierattr pthread_cond
  pthread_condattr pthread_mutex pthread_mutexattr pthread_rwlock pthread_rwlockattr pthread_spin
]])

return ReservedNames
