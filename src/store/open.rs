//! Opens a tier, and makes or mends its files.
//!
//! No step takes a lock that another process must wait for, and each can be made by several at once. So it
//! does not matter where another opener stops or dies.

use super::files::{Files, Part};
use super::folder::{Contents, Folder};
use super::identity::Identity;
use super::index::{Found, Index, MOST_SLOTS, Words, Writer, index_bytes};
use super::journal::Journal;
use super::label::Label;
use super::media::{Host, Media, Medium};
use super::presence::{Presence, slots_in_use};
use super::sharing::Sharing;
use super::shrink::keep_what_fits;
use super::tier::Tier;
use crate::error::{Error, Result, bail};
use crate::log::Level;
use crate::sys::{random, stdio};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

/// A try fails only if another process changes the folders during it.
const TRIES: u64 = 100;

pub struct Wanted<'a> {
    pub locations: &'a [&'a Path],
    /// `None` takes the store that is there, and makes none.
    pub kind: Option<(Identity, Medium)>,
    /// 0 keeps the store's.
    pub capacity_bytes: u64,
    pub sharing: Sharing,
    pub most_events: usize,
}

/// What was done to the folders on the way.
#[derive(Default)]
struct Labelling {
    /// Those that held nothing, as they were then.
    made: Vec<Folder>,
    was_damaged: bool,
}

impl Labelling {
    /// It stops at a folder that another process labels first, whose label then counts for the rest.
    fn label(&mut self, files: Files) -> Result<()> {
        let Files { folders, label, .. } = files;
        for (location, folder) in
            folders.into_iter().enumerate().filter(|it| it.1.label().is_none())
        {
            if !folder.write_label(&label.to_text(location)?)? {
                break;
            }
            match folder.contents {
                Contents::Nothing => self.made.push(folder),
                _ => self.was_damaged = true,
            }
        }
        Ok(())
    }
}

fn is_labelled(files: &Files) -> bool {
    files.folders.iter().all(|folder| folder.label().is_some())
}

impl Wanted<'_> {
    pub fn open(&self, host: &Host) -> Result<Tier> {
        stdio::occupy();
        let mut labelling = Labelling::default();
        let mut tries = 0;
        loop {
            tries += 1;
            match self.try_to_open(host, &mut labelling) {
                Err(Error::Busy(_)) if tries < TRIES => {
                    thread::sleep(Duration::from_micros(random::number()? as u64 % (200 * tries)));
                }
                Err(error) => {
                    labelling.made.iter().for_each(Folder::remove_store);
                    return Err(error);
                }
                opened => return opened,
            }
        }
    }

    /// `Error::Busy` if another process has got in its way.
    fn try_to_open(&self, host: &Host, labelling: &mut Labelling) -> Result<Tier> {
        let (mut files, mut slots) = self.inspect_with_room()?;
        files.label.identity.check_context(&host.engine)?;
        if !is_labelled(&files) {
            labelling.label(files)?;
            (files, slots) = self.inspect_with_room()?;
        }
        if !is_labelled(&files) {
            bail!(Busy, "another process keeps changing {}", files.folders[0].name);
        }
        let before: Vec<_> = files.parts().map(|part| (part, files.length(part))).collect();
        self.open_files(host, &files, slots, labelling.was_damaged).inspect_err(|error| {
            if slots_in_use(&files).is_some() || matches!(error, Error::Busy(_)) {
                labelling.made.clear();
            } else {
                files
                    .trim(|part| before.iter().find(|it| it.0 == part).map_or(u64::MAX, |it| it.1));
            }
        })
    }

    /// Returns the number of slots to ask for too.
    fn inspect_with_room(&self) -> Result<(Files, u32)> {
        let files = self.inspect()?;
        let slots = match self.capacity_bytes {
            0 => {
                present_slots(&files).ok_or_else(|| self.lacks_capacity(&files.folders[0].name))?
            }
            capacity => files.slots_for(capacity)?,
        };
        files.check_room(slots_in_use(&files).unwrap_or(slots))?;
        Ok((files, slots))
    }

    fn lacks_capacity(&self, name: &str) -> Error {
        match self.kind {
            Some(_) => Error::InvalidArgument(format!(
                "options.capacity_bytes is 0, but {name} holds no store whose capacity could be kept"
            )),
            None => Error::BadFormat(format!(
                "the store in {name} has lost its slots: the next kvlift_store_open makes new ones"
            )),
        }
    }

    /// Refuses folders that this store cannot be in. It changes nothing.
    fn inspect(&self) -> Result<Files> {
        let mut folders: Vec<Folder> = Vec::new();
        for location in self.locations {
            let folder = Folder::inspect(location, self.sharing)?;
            let name = &folder.name;
            let is_within = |one: &Folder, other: &Folder| one.path.starts_with(&other.path);
            if let Some(other) =
                folders.iter().find(|it| is_within(it, &folder) || is_within(&folder, it))
            {
                bail!(
                    InvalidArgument,
                    "the locations {} and {name} are one folder, or one holds the other",
                    other.name
                );
            }
            if matches!(self.kind, Some((_, Medium::Memory))) && !folder.file_system.is_in_memory()
            {
                bail!(
                    InvalidArgument,
                    "{name} is on neither tmpfs nor hugetlbfs, which KVLIFT_MEDIUM_MEMORY needs: use a folder in /dev/shm"
                );
            }
            folders.push(folder);
        }
        let label = match (folders.iter().find_map(Folder::label), &self.kind, &folders[0]) {
            (Some(label), ..) => label.clone(),
            (None, Some((identity, _)), _) => {
                Label::new(identity.clone(), folders.iter().map(Folder::path_hash).collect())?
            }
            (None, None, Folder { name, contents: Contents::Nothing, .. }) => {
                bail!(NotFound, "{name} holds no store")
            }
            (None, None, Folder { name, .. }) => bail!(
                BadFormat,
                "the store in {name} has lost its identity: the next kvlift_store_open empties it and starts again"
            ),
        };
        for (location, folder) in folders.iter_mut().enumerate() {
            self.check_place(folder, location, &label)?;
        }
        let files = Files::new(folders, label);
        check_empty_locations(&files)?;
        Ok(files)
    }

    /// Also finds a label that is outdated.
    fn check_place(&self, folder: &mut Folder, location: usize, label: &Label) -> Result<()> {
        let name = &folder.name;
        let Some(own) = folder.label() else {
            if self.kind.is_none() && matches!(folder.contents, Contents::Nothing) {
                bail!(
                    NotFound,
                    "{name} holds no store, though another of the locations does. If that store has lost this \
                     folder, the next kvlift_store_open makes it again and keeps the other folders' entries"
                );
            }
            return Ok(());
        };
        if let Some((identity, _)) = &self.kind {
            own.identity.check_same(identity, &format!("the store in {name}"))?;
        }
        let count = self.locations.len();
        if (own.location, own.locations.len()) != (location, count) {
            bail!(
                InvalidArgument,
                "{name} is given as location {} of {count}, but its store has it as location {} of {}",
                location + 1,
                own.location.saturating_add(1),
                own.locations.len()
            );
        }
        // An opener that was held up while the store was labelled anew can leave its older label here.
        let is_outdated = own.tag() != label.tag();
        if own.locations != label.locations
            || is_outdated
                && (own.identity.hash != label.identity.hash
                    || folder.path_hash() != label.locations[location])
        {
            bail!(
                InvalidArgument,
                "{name} is a location of another store than the folders before it"
            );
        }
        if is_outdated {
            folder.contents = Contents::OutdatedLabel(own.tag());
        }
        Ok(())
    }

    fn open_files(
        &self,
        host: &Host,
        files: &Files,
        wanted: u32,
        was_damaged: bool,
    ) -> Result<Tier> {
        for folder in &files.folders {
            folder.remove_all_but(&files.tag);
            folder.apply_sharing();
        }
        let presence = Presence::claim(files, wanted)?;
        let slots = presence.slots;
        let name = &files.folders[0].name;
        let warn = |message: String| host.engine.log.write(Level::Warning, &message);
        if slots != wanted && self.capacity_bytes != 0 {
            warn(format!(
                "the store in {name} keeps its {slots} entries, not {wanted}, because it is open elsewhere"
            ));
        }
        let is_in_memory = files.folders.iter().all(|folder| folder.file_system.is_in_memory());
        let found_medium = if is_in_memory { Medium::Memory } else { Medium::Disk };
        let medium = self.kind.as_ref().map_or(found_medium, |kind| kind.1);

        // A file is mapped before it is given its length, because a mapping keeps others from shortening it.
        let index = map_index(files, presence)?;
        let lost = drop_entries_cut_off(files, &index);
        if lost > 0 {
            warn(format!(
                "the store in {name} has lost {lost} entries, because a file was missing or too short"
            ));
        }
        let counts: Vec<u32> =
            (0..files.folders.len()).map(|it| files.slots_in(it, slots)).collect();
        let mappings = Media::map(files, medium, &counts)?;
        files.parts().skip(1).try_for_each(|part| files.reserve(part, slots))?;
        let tier = Tier {
            identity: files.label.identity.clone(),
            entry_bytes: files.label.identity.layout.block_bytes(),
            saved_bytes: files.label.identity.saved_bytes(),
            index,
            media: Media::new(host, files, &counts, mappings)?,
            journal: Journal::new(self.most_events),
            mapped_files: [files.open(Part::Index)?, files.open(Part::Checks)?],
            folders: files.folders.iter().map(|folder| folder.path.clone()).collect(),
            host: host.clone(),
        };
        tier.journal.with(|records| records.counts.damaged = lost as u64);
        host.engine.workers()?;
        if self.kind.is_some() {
            tier.media.populate();
        }

        Writer::new(&tier.index).mend();
        keep_what_fits(&tier, files);
        files.trim(|part| files.bytes(part, slots));
        if was_damaged {
            Writer::new(&tier.index).clear();
            warn(format!("the store in {name} had lost its identity, and has been emptied"));
        }
        Ok(tier)
    }
}

/// An empty folder takes the place of a lost location only under that one's path. Any other is a mistake, which
/// would cost the store its entries there, or put them in the way of another store's.
fn check_empty_locations(files: &Files) -> Result<()> {
    let has_slots = |(location, _): &(usize, &Folder)| files.length(Part::Slots(*location)) > 0;
    // Otherwise another process may still be making the store, and know its folders by other paths.
    let Some((_, made)) = files.folders.iter().enumerate().find(has_slots) else { return Ok(()) };
    let is_stranger = |(folder, path): &(&Folder, &String)| {
        matches!(folder.contents, Contents::Nothing) && folder.path_hash() != **path
    };
    if let Some((folder, _)) = files.folders.iter().zip(&files.label.locations).find(is_stranger) {
        bail!(
            InvalidArgument,
            "{} holds no store, and is not where the store in {1} had a location: give that store's own folders, or \
             remove {1} to start anew",
            folder.name,
            made.name
        );
    }
    Ok(())
}

/// The number of slots that the store last had.
fn present_slots(files: &Files) -> Option<u32> {
    let by_lengths =
        || files.lengths().slots.iter().fold(0, |sum: u32, count| sum.saturating_add(*count));
    let recorded = slots_in_use(files).or_else(|| files.recorded_slots());
    Some(recorded.unwrap_or_else(by_lengths).min(MOST_SLOTS))
        .filter(|it| *it as usize >= files.folders.len())
}

/// The checks may not be touched before their file has been reserved.
fn map_index(files: &Files, presence: Presence) -> Result<Arc<Index>> {
    let slots = presence.slots;
    let index = files.map(Part::Index, files.open(Part::Index)?, index_bytes(slots))?;
    let checks =
        files.map(Part::Checks, files.open(Part::Checks)?, files.bytes(Part::Checks, slots))?;
    files.reserve(Part::Index, slots)?;
    index.populate();
    let addresses = [index.address(), checks.address()];
    let layers = files.label.identity.layout.layers;
    // SAFETY: the mappings are that large and start on pages, and `Words` keeps them. Their locks keep other
    // handles from shortening the files.
    let words = unsafe { Words::new(addresses, [slots; 2], layers, Arc::new([index, checks])) };
    Ok(Arc::new(Index::new(words, presence.owner, Box::new(move |owner| presence.is_alive(owner)))))
}

/// Drops the entries that a file has become too short for, and counts them.
fn drop_entries_cut_off(files: &Files, index: &Arc<Index>) -> usize {
    let before = files.lengths();
    let lost: Vec<Found> = index.live(0..index.slots()).filter(|it| !before.has(it.slot)).collect();
    // Another process may have lengthened the files and filled those slots meanwhile.
    let after = files.lengths();
    let writer = Writer::new(index);
    lost.into_iter().filter(|it| !after.has(it.slot) && writer.discard(*it)).count()
}
